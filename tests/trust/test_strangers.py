"""What an address gets before it is verified, and what it cannot guess."""

import contextlib
import ctypes
import random
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import pytest

import mrc
from mrc._tools.map import _wire
from tests.needs import need_tools
from tests.trust.peer import (
    BARE,
    CLOSE,
    CONNECT,
    HELLO,
    PATIENCE,
    PING,
    PONG,
    REFUSE,
    decode,
    offer,
)

ROOT = Path(__file__).parents[2]
NUMBERS = """
import mrc
from tests.trust.peer import SECRET, Peer
endpoint = mrc.Endpoint(0, interfaces="127.0.0.1", paths=1, secret=SECRET)
for _ in range(2):
    peer = Peer(endpoint.port).connect()
    key = endpoint.register(bytearray(1))._native.key
    print(key, peer.their_id, peer.their_psn, peer.their_tag, int.from_bytes(peer.acceptance.body[:32]))
"""


def test_keys_queue_pairs_psns_tags_and_ephemeral_keys_differ_between_runs_and_connections():
    runs = [subprocess.check_output([sys.executable, "-c", NUMBERS], cwd=ROOT, text=True) for _ in range(2)]
    rows = [list(map(int, line.split())) for run in runs for line in run.splitlines()]
    assert len(rows) == 4
    for column in zip(*rows, strict=True):
        assert len(set(column)) == 4
        assert abs(column[1] - column[0]) + abs(column[3] - column[2]) > 64  # no counter


def test_siphash_gives_the_published_vectors(tmp_path):
    need_tools("cc")
    source, library = ROOT / "csrc/util/siphash.c", tmp_path / "siphash.so"
    includes = ["-I", ROOT / "csrc", "-I", ROOT / "csrc/include"]
    subprocess.run(["cc", "-shared", "-fPIC", *includes, source, "-o", library], check=True)
    siphash = ctypes.CDLL(str(library)).mrc_siphash
    siphash.restype, siphash.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t]
    # The reference implementation's, for the key 0, 1, ... 15 and the messages 0, 1, ... of whole words.
    assert [siphash(bytes(range(16)), bytes(range(40)), words) for words in range(6)] == [
        0x726FDB47DD0E0E31,
        0x93F5F5799A932462,
        0x3F2ACC7F57C29BDB,
        0xB8AD50C6F649AF94,
        0x7127512F72F27CCE,
        0x0E3EA96B5304A7D0,
    ]


@pytest.mark.parametrize("public", [False, True])
def test_an_unverified_address_leaves_no_state_and_gets_no_more_than_it_sent(
    open_endpoint, open_peer, public
):
    server = open_endpoint(public=public, encrypt=False)
    stranger, answered = open_peer(server), set()
    for kind in range(16):
        for body in (
            b"",
            bytes(4),
            bytes(12),
            bytes(20),
            bytes(8) + bytes([BARE, 0, 0, 0]) + offer(encrypt=False),
        ):
            for version in (1, 3):
                stranger.sent, stranger.heard = 0, []
                stranger.setup(kind, body, version=version)
                answered.update(kind for _ in stranger.answers())
                assert sum(map(len, stranger.heard)) <= stranger.sent
    assert answered == {HELLO, CONNECT, PING, CLOSE}
    assert server.stats().connections == 0


def test_noise_is_counted_and_never_answered(open_endpoint, open_peer):
    server, noise = open_endpoint(), random.Random(1)
    stranger = open_peer(server)
    for first in range(256):
        stranger.send(bytes([first]) + noise.randbytes(noise.randrange(200)))
        assert stranger.answers() == []
    assert server.stats().malformed_packets == 256


@pytest.mark.parametrize("change", ["address", "port", "tag"])
def test_a_cookie_is_good_only_for_whoever_was_sent_it(open_endpoint, open_peer, change):
    server = open_endpoint()
    owner = open_peer(server)
    cookie = owner.cookie()
    thief = {
        "address": lambda: open_peer(server, host="127.0.0.9", port=owner.port),
        "port": lambda: open_peer(server),
        "tag": lambda: owner,
    }[change]()
    thief.tag = owner.tag ^ (change == "tag")
    thief.setup(CONNECT, cookie + thief.connect_body())
    assert thief.answers() == []
    assert server.stats().connections == 0


def test_a_write_from_outside_the_verified_addresses_is_dropped_and_counted(open_endpoint, open_peer):
    server, memory = open_endpoint(), bytearray(4)
    key = server.register(memory)._native.key
    peer = open_peer(server)
    advertised, unknown = (
        open_peer(server, host=host, port=peer.port) for host in ("127.0.0.8", "127.0.0.9")
    )
    peer.connect(addresses=[peer.host, advertised.host]).establish()
    connection = server.accept(PATIENCE)
    for outsider in (advertised, unknown):
        outsider.impersonate(peer)
        outsider.write(key, b"evil")
        assert all(decode(packet) for packet in outsider.answers())
    assert (memory, connection.stats().foreign_packets) == (bytes(4), 2)
    peer.write(key, b"good", immediate=7)
    assert connection.notification(PATIENCE).value == 7
    assert memory == b"good"


def test_a_connection_cannot_be_ended_or_extended_without_its_tag(open_endpoint, open_peer):
    server = open_endpoint()
    key = server.register(bytearray(4))._native.key
    peer = open_peer(server).connect().establish()
    connection, guesser = server.accept(PATIENCE), open_peer(server)
    guesser.impersonate(peer)
    guesser.their_tag ^= 1 << 63
    for kind in range(REFUSE, 15):
        guesser.setup(kind, bytes(32))
    peer.write(key, b"fine", immediate=1)
    assert connection.notification(PATIENCE).value == 1
    assert server.stats().unknown_packets == 10
    peer.write(key, b"open", immediate=2)
    assert connection.notification(PATIENCE).value == 2


def test_advertised_addresses_that_never_answer_get_a_few_small_pings(open_endpoint, open_peer):
    server = open_endpoint(peer_timeout=1)
    peer = open_peer(server)
    bystanders = [open_peer(host=f"127.0.0.{n}", port=peer.port) for n in range(10, 41)]
    peer.connect(addresses=[bystander.host for bystander in bystanders]).ping()
    with pytest.raises(mrc.PeerLost, match="no pair of addresses"):
        server.accept(PATIENCE).recv().wait(PATIENCE)
    for bystander in bystanders:
        bystander.socket.setblocking(False)
        sizes = []
        with contextlib.suppress(BlockingIOError):
            while True:
                sizes.append(len(bystander.socket.recv(65536)))
        assert set(sizes) == {112}
        assert len(sizes) <= 2 * (12 + 4)  # two in each quick round, and then in four rounds a second


def test_a_peer_cannot_answer_a_ping_for_a_third_host(open_endpoint, open_peer):
    server = open_endpoint()
    peer = open_peer(server)
    third = open_peer(server, host="127.0.0.8", port=peer.port)
    peer.connect(addresses=[peer.host, third.host]).ping()
    third.impersonate(peer)
    own_time, ping = peer.expect(PING).body[:8], third.expect(PING).body
    rest = (1408).to_bytes(2) + ping[10:15] + bytes([2, 1, 0, 0, 0])
    third.setup(PONG, own_time + rest)
    peer.establish().answers()
    connection = server.accept(PATIENCE)
    assert [plane.remote for plane in connection.stats().planes] == [peer.host]
    third.setup(PONG, ping[:8] + rest)
    third.answers()
    assert [plane.remote for plane in connection.stats().planes] == [peer.host, third.host]


def test_data_follows_a_peer_that_moves_only_once_the_new_address_has_answered(open_endpoint, open_peer):
    server = open_endpoint()
    peer = open_peer(server).connect().establish()
    connection, moved = server.accept(PATIENCE), open_peer(server, host="127.0.0.8")
    moved.impersonate(peer)
    moved.send(peer.setup_packet(PING, bytes(20)))
    challenge = moved.expect(PING).body
    peer.setup(PONG, peer.ping().expect(PONG).body[:8] + challenge[8:20])
    connection.send(b"hello")
    assert any(b"hello" in packet for packet in peer.answers())
    assert all(map(decode, moved.answers()))
    assert sum(map(len, moved.heard)) == 2 * 112
    moved.setup(PONG, challenge)
    moved.answers()
    assert [plane.remote for plane in connection.stats().planes] == [moved.host]


def probe(peer, size=_wire.SIZE):
    ends = (_wire.End(ip_address(peer.host), peer.port), _wire.End(ip_address("127.0.0.1"), peer.their_port))
    peer.send(peer.with_icrc(_wire.request(*ends, 1)[: size - 4]))
    return [len(packet) + 4 for packet in peer.answers() if packet[0] == _wire.ANSWER]


def test_an_ev_probe_is_answered_only_if_it_is_as_long_as_the_answer(open_endpoint, open_peer):
    stranger = open_peer(open_endpoint(public=True))
    assert probe(stranger) == [_wire.SIZE]
    assert probe(stranger, _wire.SIZE - 4) == []


def test_a_closed_endpoint_answers_the_ev_probes_of_its_peers_only(open_endpoint, open_peer):
    server = open_endpoint()
    peer = open_peer(server)
    assert probe(peer) == []
    assert probe(peer.connect()) == []
    assert probe(peer.establish()) == [_wire.SIZE]
    assert probe(open_peer(server, host="127.0.0.9")) == []
