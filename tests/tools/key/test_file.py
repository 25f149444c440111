"""The library's key file: where it is, how it is made, and what it may hold."""

import os
import re
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mrc._transport import export_key, import_key, key_fingerprint, key_path
from mrc._transport.native import ffi, lib
from tests.needs import need_root

KEY = "mrc1-" + "0123456789abcdef" * 4
ALTERNATIVES = r".*secret=.*MRC_SECRET.*public=True"
NOBODY = 65534
RACE = """
import os
from mrc._transport import export_key
for _ in range(3):
    os.fork()
os.write(1, f"{export_key()}\\n".encode())
"""


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_it_is_made_private_on_first_use_and_kept(path):
    mask = os.umask(0)
    try:
        key = export_key()
    finally:
        os.umask(mask)
    assert re.fullmatch("mrc1-[0-9a-f]{64}", key)
    assert (path.read_text(), mode_of(path), mode_of(path.parent)) == (key + "\n", 0o600, 0o700)
    assert export_key() == key
    path.unlink()
    assert export_key() != key


def test_its_place_follows_xdg(path, tmp_path, monkeypatch):
    for ignored in ("", "relative"):
        monkeypatch.setenv("XDG_CONFIG_HOME", ignored)
        assert key_path() == path
    monkeypatch.setenv("XDG_CONFIG_HOME", f"{tmp_path}/not yet/made/")
    assert export_key() == (tmp_path / "not yet/made/mrc/key").read_text().strip()
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.delenv("HOME")
    assert key_path() == Path.home() / ".config/mrc/key"


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    shim = tmp_path_factory.mktemp("shim") / "file_system.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", Path(__file__).with_name("file_system.c"), "-o", shim], check=True
    )

    def run(kind):
        environment = {**os.environ, "LD_PRELOAD": str(shim), "FILE_SYSTEM": kind}
        return subprocess.run([sys.executable, "-c", RACE], env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("kind", ["", "no-links", "lost-reply"])
def test_processes_that_start_together_get_one_key(race, path, kind):
    done = race(kind)
    assert done.stdout == path.read_text() * 8, done.stderr
    assert kind in done.stderr
    assert os.listdir(path.parent) == ["key"]


def test_a_full_disk_leaves_nothing_behind(race, path):
    assert re.search("cannot make the key file .*: No space left" + ALTERNATIVES, race("full").stderr)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("secret", [KEY, "correct horse é"])
@pytest.mark.parametrize(
    "form", ["{}", "{}\n\n", "{}\r\n", "\ufeff{}\r\n", " \t{} \n", "\n\u00a0{}\u200b \r"]
)
def test_it_reads_the_same_however_it_was_saved(save, secret, form):
    save(form.format(secret).encode())
    assert export_key() == secret


def test_a_generated_key_survives_wrapping_quotes_and_utf16(save):
    for content in (f"'{KEY[:30]}\r\n  {KEY[30:].upper()}'".encode(), f"{KEY}\r\n".encode("utf-16")):
        save(content, 0o400)
        assert export_key() == KEY


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (KEY[:-1].encode(), "is damaged"),
        (f"MRC_SECRET={KEY}".encode(), "is damaged"),
        (f"{KEY}\n{KEY}\n".encode(), "several lines"),
        ("passphrase".encode("utf-16"), "not plain text"),
        (b"0123-4567-89ab-cdef\n", "fingerprint"),
        (b"x" * 1024, "over 1023 bytes"),
        (b"x" * 5000, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_key_is_refused_and_left_alone(save, path, content, fault):
    with pytest.raises(ValueError, match=fault):
        import_key(content, replace=True)
    assert not path.exists()
    save(content)
    os.utime(path, (0, time.time() - 3600))
    with pytest.raises(ValueError, match=f"{path}.*{fault}{ALTERNATIVES}") as refusal:
        export_key()
    assert KEY[5:30] not in str(refusal.value)
    assert path.read_bytes() == content


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620])
def test_a_file_that_is_open_to_others_is_refused(save, mode):
    save(KEY.encode(), mode)
    with pytest.raises(ValueError, match="open to other users; run chmod 600" + ALTERNATIVES):
        export_key()


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (os.mkfifo, "regular file"),
        (os.mkdir, "regular file"),
        (lambda at: at.symlink_to("gone"), "to nothing"),
    ],
)
def test_something_else_in_its_place_is_named(path, make, fault):
    path.parent.mkdir(parents=True)
    make(path)
    with pytest.raises(ValueError, match=fault):
        export_key()


@pytest.mark.parametrize(("home", "cause"), [("missing", "No such file"), ("file", "Not a directory")])
def test_a_home_that_can_keep_no_key_names_the_alternatives(tmp_path, monkeypatch, home, cause):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / home))
    with pytest.raises(OSError, match=f"{home}/.config/mrc/key': {cause}{ALTERNATIVES}"):
        export_key()


def test_root_leaves_a_user_their_key_but_trusts_none_in_a_shared_directory(path, tmp_path):
    need_root()
    os.chown(tmp_path, NOBODY, NOBODY)
    key = export_key()
    assert [each.stat().st_uid for each in (path, *path.parents[:2])] == [NOBODY] * 3
    assert export_key() == key
    tmp_path.chmod(0o1777)
    with pytest.raises(ValueError, match="another user's"):
        export_key()


def test_fingerprints_do_not_depend_on_which_secret_came_before():
    first, again, other, later = map(key_fingerprint, (b"one", b"one", b"two", b"one"))
    assert first == again == later != other


def test_a_small_buffer_is_left_alone():
    buffer = ffi.new("char[]", 70)
    assert lib.mrc_key_export(buffer, 69) == lib.MRC_E_TOO_SMALL and not ffi.string(buffer)
    assert lib.mrc_key_export(buffer, 70) == lib.MRC_OK
