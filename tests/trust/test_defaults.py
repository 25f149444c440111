"""Where an endpoint finds its key and its options, and the fence that `interfaces` makes."""

import os
import stat

import pytest

import mrc
from tests.trust.peer import ACCEPT, BARE, CONNECT, PATIENCE, PUBLIC, REFUSE, SECRET

OTHER = "mrc1-" + "ab" * 32


@pytest.fixture
def key_file(tmp_path):
    return tmp_path / "config/mrc/key"


@pytest.fixture
def admits(open_peer):
    def check(server, *mode, **options):
        peer = open_peer(server)
        peer.setup(CONNECT, peer.cookie() + peer.connect_body(*mode, **options))
        return peer.expect(ACCEPT, REFUSE).type == ACCEPT

    return check


def test_a_default_endpoint_makes_a_private_key_file_and_admits_only_its_holders(
    open_endpoint, admits, key_file
):
    server = open_endpoint(secret=None)
    key = key_file.read_text().strip()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert admits(server, secret=key)
    assert not any([admits(server), admits(server, PUBLIC), admits(server, secret=key, encrypt=False)])
    open_endpoint(secret=None).connect(("127.0.0.1", server.port), PATIENCE)
    assert key_file.read_text().strip() == key


def test_no_key_file_is_made_where_none_is_needed(open_endpoint, key_file, monkeypatch):
    open_endpoint(secret=SECRET)
    open_endpoint(secret=None, public=True)
    monkeypatch.setenv("MRC_SECRET", SECRET)
    open_endpoint(secret=None)
    assert not key_file.exists()


def test_the_argument_comes_before_the_variable_and_that_before_the_file(
    open_endpoint, admits, key_file, monkeypatch
):
    open_endpoint(secret=None)
    keys = [SECRET, OTHER, key_file.read_text().strip()]
    monkeypatch.setenv("MRC_SECRET", OTHER)
    servers = [
        open_endpoint(secret=SECRET),
        open_endpoint(secret=None),
        open_endpoint(secret=None, environment=False),
    ]
    assert [[key for key in keys if admits(server, secret=key)] for server in servers] == [
        [key] for key in keys
    ]


@pytest.mark.parametrize(
    ("options", "public"),
    [({}, True), ({"public": False}, False), ({"secret": SECRET}, False), ({"environment": False}, False)],
)
def test_mrc_public_yields_to_the_program(open_endpoint, admits, monkeypatch, options, public):
    monkeypatch.setenv("MRC_PUBLIC", "1")
    assert admits(open_endpoint(**{"secret": None, **options}), PUBLIC) == public


def test_mrc_public_that_was_left_set_opens_no_job_that_has_a_secret(open_endpoint, admits, monkeypatch):
    monkeypatch.setenv("MRC_PUBLIC", "1")
    monkeypatch.setenv("MRC_SECRET", "the job's")
    assert not admits(open_endpoint(secret=None), PUBLIC)


def test_a_key_that_was_cut_short_is_refused():
    with pytest.raises(ValueError, match="damaged key"):
        mrc.Endpoint(secret="mrc1-" + "0" * 63)


@pytest.mark.parametrize(
    ("options", "plain"), [({}, True), ({"encrypt": True}, False), ({"environment": False}, False)]
)
def test_mrc_encrypt_yields_to_the_program(open_endpoint, admits, monkeypatch, options, plain):
    monkeypatch.setenv("MRC_ENCRYPT", "0")
    server = open_endpoint(**options)
    assert (admits(server, encrypt=False), admits(server, encrypt=True)) == (plain, not plain)
    assert not admits(server, BARE, encrypt=False)


@pytest.mark.parametrize("name", ["MRC_PUBLIC", "MRC_ENCRYPT"])
def test_a_switch_that_is_neither_on_nor_off_is_an_error(open_endpoint, monkeypatch, name):
    monkeypatch.setenv(name, "maybe")
    with pytest.raises(ValueError, match=f"{name} is 'maybe'"):
        open_endpoint(secret=None)


@pytest.mark.parametrize("name", ["public", "encrypt"])
def test_text_is_no_switch(open_endpoint, name):
    with pytest.raises(TypeError, match="True or False"):
        open_endpoint(**{name: "0"})


@pytest.mark.parametrize("public", [None, True])
def test_an_empty_secret_is_an_error(open_endpoint, monkeypatch, public):
    for secret in ("", b""):
        with pytest.raises(ValueError, match="secret is empty"):
            open_endpoint(secret=secret, public=public)
    monkeypatch.setenv("MRC_SECRET", "")
    with pytest.raises(ValueError, match="MRC_SECRET is empty"):
        open_endpoint(secret=None, public=public)


def test_a_home_where_no_key_can_be_kept_names_the_alternatives(open_endpoint, tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with pytest.raises((OSError, ValueError, mrc.Error), match=r"(?s)key file.*MRC_SECRET.*MRC_PUBLIC"):
        open_endpoint(secret=None)
    server = open_endpoint(secret=None, public=True)
    open_endpoint(secret=None, public=True).connect(("127.0.0.1", server.port), PATIENCE)


def test_a_key_file_that_others_can_read_is_refused(open_endpoint, key_file):
    open_endpoint(secret=None)
    os.chmod(key_file, 0o644)
    with pytest.raises(ValueError, match="chmod 600"):
        open_endpoint(secret=None)


@pytest.mark.parametrize("named_by", ["nothing", "argument", "variable"])
def test_named_interfaces_are_a_fence_for_what_arrives(make_lab, monkeypatch, named_by):
    a, b = make_lab(planes=2).hosts
    (_, outside), (inside, _) = a.nics, b.nics
    a.ip(f"route add {inside.ipv4}/32 via {b.nics[1].ipv4} dev {outside.interface}")
    with a.enter():
        client = mrc.Endpoint(interfaces=outside.interface, paths=4)
    if named_by == "variable":
        monkeypatch.setenv("MRC_INTERFACES", inside.interface)
    with b.enter():
        server = mrc.Endpoint(0, paths=4, interfaces=inside.interface if named_by == "argument" else None)
    with server, client:
        for address in (inside.ipv4, b.nics[1].ipv4):
            if named_by == "nothing":
                client.connect((address, server.port), PATIENCE)
                continue
            dropped = server.stats().unknown_packets
            with pytest.raises(mrc.ConnectError, match="no answer"):
                client.connect((address, server.port), 0.3)
            assert server.stats().unknown_packets > dropped
