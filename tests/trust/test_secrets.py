"""Who gets in, what the others are told, and that nobody can lower what an end asks for."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import mrc
from mrc._transport.options import Options
from tests.api.peers import eventually
from tests.trust.peer import (
    ACCEPT,
    BARE,
    CLOSE,
    CONNECT,
    COOKIE,
    KEYED,
    LOOKUP,
    PATIENCE,
    PING,
    PONG,
    PUBLIC,
    READ,
    REFUSE,
    SECRET,
    decode,
    offer,
    with_crc,
)
from tests.trust.relay import Relay

OTHER = "mrc1-" + "ab" * 32
WRONG_SECRET, NO_SECRET = 12, 13
ENDS = {
    "closed": {"secret": SECRET},
    "closed with another key": {"secret": OTHER},
    "public": {"secret": None, "public": True},
    "public with the key": {"secret": SECRET, "public": True},
    "public with another key": {"secret": OTHER, "public": True},
}


def assert_nobody_got_in(server):
    with pytest.raises(TimeoutError):
        server.accept(timeout=0)


def assert_carries(client, server):
    near = client.connect(("127.0.0.1", server.port), PATIENCE)
    far = server.accept(PATIENCE)
    for sender, receiver in ((near, far), (far, near)):
        sender.send(b"hello" * 2000)
        assert receiver.recv().wait(PATIENCE) == b"hello" * 2000


def refusal(dialler, listener, both_encrypt_alike):
    """The table of docs/security.md."""
    if dialler["secret"] != listener["secret"]:
        if not listener.get("public"):
            return "different secrets" if dialler["secret"] else "needs its secret"
        if not dialler.get("public"):
            return "could be anyone"
    return None if both_encrypt_alike else "only one of the two ends encrypts"


@pytest.mark.parametrize(("dialler", "listener"), list(itertools.product(ENDS, repeat=2)))
def test_every_mix_connects_or_tells_both_sides_why_not(open_endpoint, dialler, listener):
    for near, far in itertools.product([True, False], repeat=2):
        client, server = (
            open_endpoint(**ENDS[dialler], encrypt=near),
            open_endpoint(**ENDS[listener], encrypt=far),
        )
        if not (cause := refusal(ENDS[dialler], ENDS[listener], near == far)):
            assert_carries(client, server)
            continue
        with pytest.raises(mrc.ConnectError, match=cause):
            client.connect(("127.0.0.1", server.port), timeout=100 * PATIENCE)
        (event,) = [event for event in server.events() if event.kind == "peer_refused"]
        assert cause in event.detail and event.remote == "127.0.0.1"
        assert (server.stats().connections, server.stats().refused_connections > 0) == (0, True)


def test_a_passphrase_is_the_same_as_text_or_bytes_and_as_documented(open_endpoint, open_peer):
    server = open_endpoint(secret=b"correct horse")
    assert_carries(open_endpoint(secret="correct horse"), server)
    peer = open_peer(server).connect(secret="correct horse").establish()
    assert server.accept(PATIENCE).peer == f"127.0.0.1:{peer.port}"


@pytest.mark.parametrize(
    ("mode", "encrypt", "aegis"),
    [
        (KEYED, True, True),
        (KEYED, True, False),
        (KEYED, False, True),
        (PUBLIC, True, True),
        (BARE, False, True),
    ],
)
def test_an_independent_dialler_writes_and_reads(open_endpoint, open_peer, mode, encrypt, aegis):
    server, memory = open_endpoint(public=mode != KEYED, encrypt=encrypt), bytearray(b"private!")
    key = server.register(memory, access="rw")._native.key
    peer = open_peer(server).connect(mode, encrypt=encrypt, aegis=aegis).establish()
    peer.write(key, b"mine", immediate=7)
    assert (server.accept(PATIENCE).notification(PATIENCE).value, memory) == (7, b"mineate!")
    peer.record(READ, bytes(16), subject=key, size=8, key=2)
    assert any(b"mineate!" in packet for packet in peer.answers())
    assert any(b"mineate!" in packet for packet in peer.heard) != encrypt


def test_an_independent_listener_is_dialled(open_endpoint, open_peer):
    client, peer = open_endpoint(), open_peer()
    with ThreadPoolExecutor(1) as pool:
        dialling = pool.submit(client.connect, ("127.0.0.1", peer.port), PATIENCE)
        peer.accept(peer.listen()).establish()
        dialling.result().send(b"hello")
    assert any(b"hello" in packet for packet in peer.answers())


def test_an_end_without_aegis_talks_to_one_with_it(open_endpoint, open_peer, monkeypatch):
    usual, update = open_endpoint(), Options.update
    monkeypatch.setattr(Options, "update", lambda self, values: update(self, {**values, "aegis": 0}))
    modest = open_endpoint()
    assert_carries(modest, usual)
    assert_carries(usual, modest)
    assert not open_peer(modest).connect(aegis=True).establish().incoming.aegis


@pytest.mark.parametrize("mode", [PUBLIC, BARE])
@pytest.mark.parametrize("encrypt", [True, False])
def test_a_closed_listener_takes_no_weaker_handshake(open_endpoint, open_peer, mode, encrypt):
    server = open_endpoint(encrypt=encrypt)
    peer = open_peer(server)
    peer.setup(CONNECT, peer.cookie() + peer.connect_body(mode, encrypt=encrypt))
    assert peer.expect(ACCEPT, REFUSE)[:2] == (REFUSE, NO_SECRET)


@pytest.mark.parametrize("answer", ["bare", "its own message", "plain"])
def test_a_closed_dialler_takes_no_weaker_answer(open_endpoint, open_peer, answer):
    client, impostor = open_endpoint(), open_peer()
    with ThreadPoolExecutor(1) as pool:
        dialling = pool.submit(client.connect, ("127.0.0.1", impostor.port), PATIENCE)
        request = impostor.listen(public=True)
        assert request.body[8] == KEYED
        if answer == "plain":
            impostor.accept(request, encrypt=False)
        else:
            impostor.setup(ACCEPT, offer() if answer == "bare" else request.body[12:])
            assert not any(decode(packet).type == PING for packet in impostor.answers())
            impostor.setup(REFUSE, reason=WRONG_SECRET)
        with pytest.raises(mrc.ConnectError, match="encrypts" if answer == "plain" else "different secrets"):
            dialling.result()


@pytest.mark.parametrize("public", [False, True])
def test_no_change_to_a_handshake_makes_data_travel_in_the_clear(open_endpoint, public):
    # The listener's claim to be public; the mode; an ephemeral key and the flag for encryption, each way.
    changes = [
        (COOKIE, 19, 1),
        (CONNECT, 8, 1),
        (CONNECT, 8, 2),
        (CONNECT, 8, 3),
        (CONNECT, 12, 1),
        (CONNECT, 65, 1),
        (ACCEPT, 0, 1),
        (ACCEPT, 53, 1),
    ]
    server, client, connected = open_endpoint(public=public), open_endpoint(public=public), []
    for kind, at, bits in changes:
        seen, changed = [], []

        def meddle(packet, to_listener, kind=kind, at=68 + at, bits=bits, seen=seen, changed=changed):
            seen.append(packet)
            if packet[0] == 0xF0 and packet[2] == kind:
                changed.append(
                    packet := with_crc(packet[:at] + bytes([packet[at] ^ bits]) + packet[at + 1 : -4])
                )
            yield packet, to_listener

        with Relay(server.port, meddle) as relay:
            try:
                near = client.connect(relay.address, PATIENCE if kind != ACCEPT else 0.3)
            except mrc.ConnectError:
                assert_nobody_got_in(server)
            else:
                connected.append(kind)
                near.send(b"private")
                assert server.accept(PATIENCE).recv().wait(PATIENCE) == b"private"
                near.close()
        assert changed and not any(b"private" in packet for packet in seen)
    assert connected == [COOKIE]


@pytest.mark.parametrize("encrypt", [True, False])
def test_a_replayed_connect_opens_nothing(open_endpoint, open_peer, encrypt):
    server, memory = open_endpoint(encrypt=encrypt), bytearray(4)
    key = server.register(memory)._native.key
    peer = open_peer(server).connect(encrypt=encrypt)
    recorded = [peer.request, peer.setup_packet(PING, bytes(20)), peer.packet(key, b"once", immediate=1)]
    for packet in recorded * 2:
        peer.send(packet)
    first = server.accept(PATIENCE)
    first.notification(PATIENCE)
    assert_nobody_got_in(server)
    peer.setup(CLOSE, bytes(4), reason=1)
    eventually(lambda: server.stats().connections == 0)
    peer.answers()
    memory[:] = bytes(4)

    for packet in recorded:
        peer.send(packet)
    # The ACCEPT shows its new names to anyone, but not its new keys.
    again = peer.expect(ACCEPT)
    peer.their_id, peer.their_tag = again.sqp, again.source_tag
    for sealed in (True, False):
        peer.setup(PING, bytes(20), sealed=sealed)
    for peer.encrypts in (True, False):
        peer.write(key, b"evil", psn=0)
    assert all(decode(packet).type != PONG for packet in peer.answers())
    assert memory == bytes(4)
    assert_nobody_got_in(server)


@pytest.mark.parametrize("encrypt", [True, False])
def test_nothing_is_named_read_or_written_before_a_sealed_ping(open_endpoint, open_peer, encrypt):
    server, memory = open_endpoint(encrypt=encrypt), bytearray(b"private!")
    key = server.register(memory, name="weights", access="rw")._native.key
    peer = open_peer(server).connect(encrypt=encrypt)

    def try_everything():
        peer.psn = peer.rqmsn = 0
        peer.setup(PING, bytes(20), sealed=False)
        peer.write(key, b"mine")
        peer.record(LOOKUP, b"weights")
        peer.record(READ, bytes(16), subject=key, size=8, key=2)
        return peer.answers()

    assert try_everything() == []
    assert memory == b"private!"
    assert_nobody_got_in(server)

    peer.establish()
    data = b"".join(packet for packet in try_everything() if not decode(packet))
    assert memory == b"mineate!"
    assert b"mineate!" in data
    assert key.to_bytes(4) in data


def test_a_handshake_that_is_never_finished_leaves_nothing_behind(open_endpoint, open_peer):
    server = open_endpoint(peer_timeout=0.2)
    open_peer(server).connect()
    eventually(lambda: server.stats().connections == 0)
    assert_nobody_got_in(server)
