"""A connected peer that breaks the rules harms only its own connection."""

import struct

import pytest

import mrc
from tests.trust.peer import (
    ACK,
    ADDRESSES,
    CLOSE,
    EAGER,
    OFFER,
    PATIENCE,
    PING,
    PONG,
    READ,
    SACK,
    address_list,
    decode,
)

REMOTE_ACCESS, PROTOCOL_ERROR = 3, 4


@pytest.fixture
def server(open_endpoint):
    """With a well-behaved client, which must still be served after the test."""
    server = open_endpoint()
    near, far = open_endpoint().connect(("127.0.0.1", server.port)), server.accept(PATIENCE)
    yield server
    for sender, receiver in ((near, far), (far, near)):
        data = bytes(range(256)) * 4096
        sender.send(data)
        assert receiver.recv().wait(PATIENCE) == data


@pytest.fixture
def rogue(server, open_peer):
    peer = open_peer(server).connect().establish()
    peer.connection = server.accept(PATIENCE)
    return peer


@pytest.mark.parametrize(
    ("access", "va", "key_change"),
    [("w", 13, 0), ("w", 17, 0), ("w", 2**32, 0), ("w", 2**64 - 2, 0), ("r", 0, 0), ("w", 0, 1)],
)
def test_a_write_outside_what_is_registered_changes_nothing(server, rogue, access, va, key_change):
    memory = bytearray(48)
    key = server.register(memoryview(memory)[16:32], access=access)._native.key
    rogue.write(key ^ key_change, b"evil", va=va)
    assert rogue.expect(CLOSE).reason == REMOTE_ACCESS
    assert memory == bytes(48)


@pytest.mark.parametrize(
    ("access", "offset", "size", "allowed"),
    [("r", 8, 8, True), ("r", 9, 8, False), ("r", 2**64 - 8, 16, False), ("w", 8, 8, False)],
)
def test_a_read_outside_what_is_registered_reveals_nothing(server, rogue, access, offset, size, allowed):
    key = server.register(memoryview(bytearray(b"Z" * 48))[16:32], access=access)._native.key
    rogue.record(READ, struct.pack(">2Q", offset, 0), subject=key, size=size, key=2)
    answer = next(packet for packet in rogue.answers() if packet[0] == 0xCB)
    assert answer[32:] == (bytes(4) + b"Z" * 8 if allowed else (1).to_bytes(4))


def test_a_duplicate_a_damaged_packet_and_one_past_the_window_change_nothing(server, rogue):
    memory = bytearray(8)
    key = server.register(memory)._native.key
    rogue.write(key, b"good", psn=0)
    rogue.write(key, b"good", psn=2, va=4)
    for psn in (0, 2, 1 + 255 * 128):
        rogue.write(key, b"evil", psn=psn)
    rogue.send(rogue.packet(key, b"evil", psn=1)[:-4])
    rogue.answers()
    stats = rogue.connection.stats()
    assert (memory, stats.duplicates, stats.corrupt_packets) == (b"goodgood", 2, 1)


def test_a_notification_waits_for_every_earlier_packet(server, rogue):
    key = server.register(bytearray(4))._native.key
    rogue.write(key, b"last", psn=1, immediate=5)
    rogue.answers()
    with pytest.raises(TimeoutError):
        rogue.connection.notification(timeout=0)
    rogue.write(key, b"hole", psn=0)
    assert rogue.connection.notification(PATIENCE).value == 5


def test_a_write_is_done_on_the_transport_ack_and_not_on_a_sack(rogue):
    sending = rogue.connection.send(b"hello")
    psn = next(int.from_bytes(packet[9:12]) for packet in rogue.answers() if packet[0] == 0xCB)
    sack = struct.pack(">12xI20x", psn)
    rogue.send(rogue.control(SACK, psn, sack))
    rogue.answers()
    assert rogue.connection.stats().bytes_acknowledged > 0
    assert not sending.done()
    rogue.send(rogue.control(ACK, psn, bytes([0x1F, 0, 0, 1])))
    sending.wait(PATIENCE)


def flood(rogue, send_one):
    """How many it could send before it was thrown out, to within a batch."""
    for count in range(64, 70_000, 64):
        for _ in range(64):
            send_one()
        if reasons := [s.reason for s in map(decode, rogue.answers()) if s and s.type == CLOSE]:
            assert reasons[0] == PROTOCOL_ERROR
            return count
    pytest.fail("the peer was never thrown out")


def test_ignoring_the_credit_for_messages_ends_the_connection(rogue):
    assert flood(rogue, lambda: rogue.record(EAGER, bytes(960))) == 4096 + 64


def test_ignoring_the_limit_on_offers_ends_the_connection(rogue):
    assert flood(rogue, lambda: rogue.record(OFFER, size=1 << 20)) == 65536 + 64


def test_ignoring_the_credit_for_notifications_ends_the_connection(server, rogue):
    key = server.register(bytearray(4))._native.key
    assert flood(rogue, lambda: rogue.write(key, b"", immediate=1)) == 65536 + 64


def test_reads_whose_answers_are_never_acknowledged_end_the_connection(server, rogue):
    key = server.register(bytearray(4), access="r")._native.key
    assert flood(rogue, lambda: rogue.record(READ, bytes(16), subject=key, size=4, key=2)) <= 512 + 64


def test_an_impossibly_large_message_fails_only_its_receive(rogue):
    rogue.record(OFFER, size=2**62)
    for into in (None, bytearray(8)):
        with pytest.raises(mrc.BufferTooSmall) as refusal:
            rogue.connection.recv(into).wait(PATIENCE)
        assert refusal.value.nbytes == 2**62


def test_a_peer_that_stops_answering_holds_up_only_its_own_work(rogue):
    stuck = [rogue.connection.send(bytes(60_000)) for _ in range(1000)]
    assert not any(transfer.done() for transfer in stuck)


def test_claiming_another_peers_instance_does_not_use_up_its_budget(open_endpoint, open_peer):
    server, client = open_endpoint(peer_timeout=60), open_endpoint()
    impostor = open_peer(server)
    impostor.connect(
        instance=client.register(b"x", access="r")._native.instance, buffer=1, addresses=["127.0.0.1"]
    ).establish()
    server.accept(PATIENCE).send(b"never acknowledged")
    near, far = client.connect(("127.0.0.1", server.port)), server.accept(PATIENCE)
    far.send(b"hello")
    assert near.recv().wait(5) == b"hello"


def test_a_plane_whose_size_is_never_confirmed_again_is_still_measured(server, open_peer):
    first, peer = open_peer(server), open_peer(server)
    first.connect(addresses=[first.host]).establish()
    server.accept(PATIENCE)
    first.setup(ADDRESSES, address_list([first.host], generation=1, mtu=9000))
    # Moving starts the trials again. They outlast the size that had passed, and only then succeed.
    peer.impersonate(first)
    peer.setup(PONG, peer.ping().expect(PING).body)
    trials, unanswered = [], 0
    while unanswered < 24:
        if int.from_bytes((ping := peer.expect(PING).body)[8:10]):
            unanswered += 1
        else:
            trials.append(ping)
    for ping in trials[-8:]:
        peer.setup(PONG, ping)
    peer.answers()
    for _ in range(20):
        ping = peer.expect(PING).body
        if size := int.from_bytes(ping[8:10]):
            break
        peer.setup(PONG, ping)
    assert size >= 256
