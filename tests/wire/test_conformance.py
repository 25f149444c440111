"""What the specification asks of a responder and a requester, shown to a hand-made peer on loopback."""

import struct
import time

import pytest

from mrc.dissect import AETH, BTH, PETH, SETH, CCState
from tests.trust.conftest import open_endpoint, open_peer
from tests.trust.peer import PATIENCE

__all__ = ["open_endpoint", "open_peer"]

INVALID_REQUEST = 0x61
PROBE = 0xDE
ICRC = bytes(4)  # the peer strips it, and the layers expect one


@pytest.fixture
def peer(open_endpoint, open_peer):
    server = open_endpoint(encrypt=False)
    made = open_peer(server).connect(encrypt=False).establish()
    made.server, made.connection = server, server.accept(PATIENCE)
    return made


def answers(peer, layer):
    packets = [BTH(data + ICRC) for data in peer.answers() if data[0] in (0xD1, 0xDC)]
    return [packet[layer] for packet in packets if layer in packet]


def request(peer, opcode, key, size, total):
    head = struct.pack(">BxH2I", opcode, 0xFFFF, peer.their_id, 0) + struct.pack(">4xQ2I", 0, key, total)
    peer.send(peer.seal(head + b"x" * size))


@pytest.mark.parametrize(
    ("opcode", "size", "total"),
    [(0xC4, 8, 8), (0xCC, 0, 8), (0xC6, 100, 2000), (0xC6, 1024, 1024), (0xC8, 0, 2000), (0xCA, 8, 16)],
)
def test_an_unsupported_request_or_a_wrong_length_gets_a_nak(peer, opcode, size, total):
    memory = bytearray(4096)
    request(peer, opcode, peer.server.register(memory)._native.key, size, total)
    assert [each.syndrome for each in answers(peer, AETH)] == [INVALID_REQUEST]
    assert memory == bytes(4096)


@pytest.mark.parametrize("private", [0, 1])
def test_a_probes_timestamp_comes_back(peer, private):
    def reflected():
        probe = BTH(dqp=peer.their_id) / PETH(tx_timestamp=40000, tsr=private, ftype=1)
        peer.send(peer.seal(bytes(probe)[:-4]))
        return (answers(peer, CCState)[0].tx_timestamp - 40000) % 65536

    added = min(reflected() for _ in range(5))
    assert added == 0 if private else 0 < added < 20000


def sack(peer, cumulative, **fields):
    packet = BTH(dqp=peer.their_id, psn=cumulative) / SETH(cack_psn=cumulative, **fields) / CCState()
    peer.send(peer.seal(bytes(packet)[:-4]))


def test_a_probe_answered_with_always_skip_retires_its_path(peer):
    peer.connection.send(b"unacknowledged")
    deadline = time.monotonic() + PATIENCE
    while "assumed_bad" not in [path.state for path in peer.connection.stats().paths]:
        assert time.monotonic() < deadline
        time.sleep(0.3)  # An answer counts only until the next probe on its path, so let those back off.
        peer.answers()
        while (data := peer.receive())[0] != PROBE:
            pass
        signed_id = (BTH(data + ICRC)[PETH].probe_id ^ 0x8000) - 0x8000
        sack(peer, (peer.their_psn - 1) % (1 << 24), pr=1, m="ALWAYS_SKIP", ack_psn_offset=signed_id)
        peer.answers()
