"""A connection's packets show nothing, and change nothing unless they are the peer's, whole and new."""

import random
import struct
import threading
import time

import pytest

import mrc
from tests.api.peers import eventually, noise
from tests.trust.peer import (
    ACK,
    ADDRESSES,
    CLOSE,
    EPOCH,
    FRAGMENT,
    NACK,
    PATIENCE,
    PING,
    PONG,
    PORT_STATUS,
    RESET,
    SACK,
    WRITE_IMMEDIATE,
    address_list,
    decode,
    is_sealed,
    with_crc,
)
from tests.trust.relay import Relay

ABORTED, UNEXPECTED_EVENT = 2, 0x19
MARK = b"its time"


def test_a_capture_of_a_default_transfer_shows_none_of_it(make_lab, tmp_path):
    lab, data, shown = make_lab(planes=2), noise(200_000).tobytes(), {}
    a, b = lab.hosts
    for name, options in {"default": {}, "plain": {"encrypt": False}}.items():
        with a.enter():
            client = mrc.Endpoint(**options)
        with b.enter():
            server = mrc.Endpoint(0, **options)
        with a.capture(tmp_path / name) as capture, server, client:
            region = server.register(memory := bytearray(len(data)), name="the weights' name", access="rw")
            near = client.connect((b.ipv4, server.port), PATIENCE)
            remote = near.region("the weights' name", timeout=PATIENCE)
            near.write(data, remote, notify=0xFEEDF00D).wait(PATIENCE)
            near.read(remote, into=bytearray(len(data))).wait(PATIENCE)
            near.send(b"a private message", tag=0x1122334455667788).wait(PATIENCE)
            key = region._native.key.to_bytes(4)
        wire = (tmp_path / name).read_bytes()
        assert (capture.missed, memory) == (0, data) and len(wire) > 2 * len(data)
        # A key or a notification alone is short enough to turn up by chance, so each has its neighbours.
        private = [
            b"the weights' name",
            b"a private message",
            bytes.fromhex("1122334455667788"),
            bytes(4) + key,
            len(data).to_bytes(4) + bytes.fromhex("feedf00d"),
        ]
        private += [data[at : at + 16] for at in range(0, len(data) - 16, 1024)]
        shown[name] = {each in wire for each in private}
    assert shown == {"default": {False}, "plain": {True}}


class Session:
    """A connection from a hand-made peer, with a region and a send that waits for its ACK."""

    def __init__(self, server, peer, aegis=True):
        self.server, self.memory = server, bytearray(4)
        self.key = server.register(self.memory)._native.key
        self.peer = peer.connect(aegis=aegis).establish()
        self.connection = server.accept(PATIENCE)
        self.sending = self.connection.send(b"hello")
        self.psn = next(
            int.from_bytes(packet[9:12]) for packet in peer.answers() if packet[0] == WRITE_IMMEDIATE
        )
        self.pongs, self.generation = 0, 0

    def build(self, kind):
        peer, psn = self.peer, self.psn
        return {
            "data": lambda: peer.packet(self.key, b"data", psn=0),
            "ack": lambda: peer.control(ACK, psn, bytes([0x1F, 0, 0, 1])),
            "sack": lambda: peer.control(SACK, psn, struct.pack(">12xI20x", psn)),
            "nack": lambda: peer.control(NACK, psn, struct.pack(">2xB17x", UNEXPECTED_EVENT)),
            "ping": lambda: peer.setup_packet(PING, MARK + bytes(12)),
            "close": lambda: peer.setup_packet(CLOSE, bytes(4), reason=ABORTED),
            "port status": lambda: peer.setup_packet(PORT_STATUS, bytes(4)),
            "addresses": lambda: peer.setup_packet(ADDRESSES, address_list([peer.host], generation=5)),
        }[kind]()

    def state(self):
        self.peer.ping()
        for setup in filter(None, map(decode, self.peer.answers())):
            if setup.type == PONG:
                self.pongs += setup.body[:8] == MARK
                self.generation = setup.body[14]
        stats = self.connection.stats()
        reports = [event.serial for event in self.server.events() if event.kind == "plane_silent"]
        return (
            bytes(self.memory),
            self.sending.done(),
            stats.bytes_acknowledged,
            self.pongs,
            self.generation,
            self.server.stats().connections,
            reports,
        )


def damaged(packet):
    for at in range(len(packet)):
        yield packet[:at]
        yield packet[:at] + bytes([packet[at] ^ 1 << at % 8]) + packet[at + 1 :]
    yield packet + bytes(4)


@pytest.fixture
def open_session(open_endpoint, open_peer):
    def make(**options):
        server = open_endpoint(peer_timeout=60)
        return Session(server, open_peer(server), **options)

    return make


@pytest.mark.parametrize("aegis", [True, False])
@pytest.mark.parametrize("kind", ["data", "ack", "sack", "nack", "ping", "close", "port status", "addresses"])
def test_only_the_genuine_packet_has_any_effect_and_only_once(open_session, kind, aegis):
    session = open_session(aegis=aegis)
    peer, before, genuine = session.peer, session.state(), session.build(kind)
    keys = peer.outgoing
    peer.outgoing = peer.incoming
    reflected = session.build(kind)
    peer.outgoing, peer.encrypts = None, False
    unsealed = session.build(kind)
    peer.outgoing, peer.encrypts = keys, True
    assert is_sealed(genuine) and not is_sealed(unsealed)

    for packet in [*damaged(genuine), reflected, unsealed, *peer.heard]:
        peer.send(packet)
    assert session.state() == before
    assert session.connection.stats().corrupt_packets > len(genuine) // 2

    peer.send(genuine)
    assert session.state() != before
    session.memory[:] = b"mine"
    after = session.state()
    peer.send(genuine)
    assert session.state() == after


def test_a_replay_cannot_bring_back_older_addresses(open_session):
    session = open_session()
    older, newer = (session.peer.setup_packet(ADDRESSES, address_list([], number)) for number in (1, 2))
    for packet, generation in ((older, 1), (newer, 2), (older, 2)):
        session.peer.send(packet)
        session.state()
        assert session.generation == generation


def test_the_specifications_port_status_is_ignored(open_session):
    session = open_session()
    before = session.state()
    session.peer.send(session.peer.with_icrc(struct.pack(">BxH2I16x", 0xD8, 0xFFFF, 2, 0)))
    assert session.state() == before


def test_fragments_are_believed_only_once_their_packet_opens(open_session):
    session = open_session()
    genuine = session.build("data")
    for packet, memory in (
        (genuine[:-9] + bytes([genuine[-9] ^ 1]) + genuine[-8:], bytes(4)),
        (genuine, b"data"),
    ):
        session.peer.setup(FRAGMENT, struct.pack(">I2H", 0, 0, len(packet)) + packet)
        assert session.state()[0] == memory


@pytest.mark.parametrize("aegis", [True, False])
def test_keys_change_with_the_epoch_as_documented(open_session, aegis):
    session = open_session(aegis=aegis)
    taken = {
        2 * EPOCH: False,
        EPOCH: True,
        EPOCH - 1: True,
        2 * EPOCH + 1: True,
        2 * EPOCH - 1: True,
        1000: False,
    }
    for psn, counter in enumerate(taken):
        session.peer.counter = counter
        session.peer.write(session.key, bytes([psn + 1]) * 4, psn=psn)
        session.peer.answers()
        assert (session.memory[0] == psn + 1) == taken[counter]


def test_hostile_copies_of_every_packet_leave_a_transfer_whole(open_endpoint):
    server, client = open_endpoint(peer_timeout=60), open_endpoint(peer_timeout=60)
    chance, history, kinds = random.Random(1), [], set()

    def meddle(packet, to_listener):
        if is_sealed(packet):
            yield packet, not to_listener  # a reflected handshake would be answered, by a holder of the key
            kinds.add(packet[0] if packet[0] != 0xF0 else packet[2])
            at = chance.choice([chance.randrange(8, 12), chance.randrange(32, len(packet))])
            yield packet[:at] + bytes([packet[at] ^ 1 << chance.randrange(8)]) + packet[at + 1 :], to_listener
            yield packet[: chance.randrange(len(packet))], to_listener
        history.append((packet, to_listener))
        yield from [history[-1], history[-1], chance.choice(history)]

    data, memory = noise(100_000).tobytes(), bytearray(100_000)
    remote = mrc.RemoteRegion.from_token(server.register(memory).token)
    with Relay(server.port, meddle) as relay:
        near, far = client.connect(relay.address, PATIENCE), server.accept(PATIENCE)
        near.write(data, remote, notify=1).wait(PATIENCE)
        assert (far.notification(PATIENCE).value, memory) == (1, data)
        memory[:] = bytes(len(memory))
        for each in history[:]:
            relay.send(*each)
        near.write(b"", remote, notify=2).wait(PATIENCE)
        assert (far.notification(PATIENCE).value, any(memory)) == (2, False)
        assert all(end.stats().corrupt_packets for end in (near, far)) and far.stats().duplicates
        near.close()
    assert kinds >= {PING, PONG, ACK, SACK, CLOSE}


def test_a_forged_reset_only_makes_an_end_ask_its_peer(open_endpoint):
    server, client, pings = open_endpoint(), open_endpoint(), []

    def meddle(packet, to_listener):
        if packet[0] == 0xF0 and packet[2] == PING and to_listener:
            pings.append(packet)
        yield packet, to_listener

    with Relay(server.port, meddle) as relay:
        near, far = client.connect(relay.address, PATIENCE), server.accept(PATIENCE)
        header = pings[0]
        relay.send(
            with_crc(header[:2] + bytes([RESET]) + header[3:8] + b"\0" + header[9:68]), to_listener=True
        )
        with pytest.raises(TimeoutError):
            far.recv(tag=1).wait(0.4)
        near.send(b"still here")
        assert far.recv().wait(PATIENCE) == b"still here"
        near.close()


def test_the_reset_that_a_damaged_ping_draws_is_not_held_against_the_peer(open_endpoint):
    server, client, damaging, resets = open_endpoint(), open_endpoint(), threading.Event(), []

    def meddle(packet, to_listener):
        kind = packet[2] if packet[0] == 0xF0 else None
        if kind == RESET:
            resets.append(packet)
        if kind == RESET or not damaging.is_set():
            yield packet, to_listener
        elif kind == PING and not resets:  # in its queue pair, which is read before the seal is
            yield packet[:6] + bytes([packet[6] ^ 1]) + packet[7:], to_listener

    with Relay(server.port, meddle) as relay:
        near, far = client.connect(relay.address, PATIENCE), server.accept(PATIENCE)
        damaging.set()
        eventually(lambda: resets)
        time.sleep(0.4)  # an outage, well within the peer's timeout
        damaging.clear()
        near.send(b"still here")
        assert far.recv().wait(PATIENCE) == b"still here"
        near.close()


def test_a_reset_that_the_peer_does_not_refute_ends_the_connection(open_session):
    session = open_session()
    session.peer.setup(RESET)
    with pytest.raises(mrc.PeerLost, match="no longer knows"):
        session.sending.wait(PATIENCE)
