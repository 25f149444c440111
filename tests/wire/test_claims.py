"""What docs/protocol.md says of the specification's features, where no other test shows it."""

import re
import socket
import time
from ipaddress import ip_address

import pytest
from scapy.contrib import roce
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6

import mrc
from mrc._tools.map import _wire
from mrc._util.icrc import invariant_crc
from mrc.dissect import BTH, METH, NETH, RETH, SETH, TSETH, CCState
from tests.manual import DOCS
from tests.profile.test_endpoints import sent_packets
from tests.reach.conftest import make_lab, net
from tests.reach.shapes import rails
from tests.trust.conftest import open_endpoint, open_peer
from tests.trust.peer import PATIENCE
from tests.wire.test_conformance import ICRC, PROBE, answers, peer, sack

__all__ = ["make_lab", "net", "open_endpoint", "open_peer", "peer"]

WRITES = range(0xC6, 0xCC)
PSNS = 1 << 24
SETUP = 0xF0


def test_every_feature_names_a_test_that_exists():
    page = (DOCS / "protocol.md").read_text()
    rows = re.search(r"(?ms)^\| Feature .*?\n\n", page)[0].strip().splitlines()[2:]
    assert (
        len(rows) > 20
        and [row for row in rows if "| missing |" not in row and "](../tests/" not in row] == []
    )
    for file, name in re.findall(r'\]\((\.\./tests/[^ )]+)(?: "(\w+)")?\)', page):
        assert (DOCS / file).exists()
        assert not name or f"def {name}(" in (DOCS / file).read_text(), name


@pytest.mark.parametrize(("family", "layer"), [("ipv4", IP), ("ipv6", IPv6)])
def test_packets_as_sent_pass_scapys_roce_icrc(net, family, layer):
    opcodes = []
    for data in sent_packets(net, family):
        if data[0] >> 4 != layer().version or UDP not in (ip := layer(data)):
            continue
        packet = data[len(data) - ip[UDP].len + 8 :]
        if packet[0] != SETUP:
            ip[UDP].remove_payload()
            header = roce.BTH(packet[:12] + ICRC)
            header.icrc = None
            assert bytes(ip / header / packet[12:-4]) == data
            opcodes.append(packet[0])
    assert len(opcodes) > 32 and {0xC6, 0xC7, 0xC8, 0xD1, 0xDC} <= set(opcodes)


def test_an_ev_probe_as_specified_is_answered_at_the_endpoints_own_port(net):
    a, b, _ = rails(net, 1)
    with b.enter():
        server = mrc.Endpoint(4971, public=True, encrypt=False)
    with (
        server,
        a.enter(),
        socket.socket(type=socket.SOCK_DGRAM) as ev,
        socket.socket(type=socket.SOCK_DGRAM) as own,
    ):
        ev.bind((a.ipv4, 50000))
        own.bind((a.ipv4, 4971))
        own.settimeout(PATIENCE)
        ends = _wire.End(ip_address(a.ipv4), 50000), _wire.End(ip_address(b.ipv4), 4971)
        request = _wire.request(*ends, 7)[:28]
        ev.sendto(
            request + invariant_crc(*((e.address.packed, e.port) for e in ends), request), (b.ipv4, 4971)
        )
        answer = own.recv(99)
    assert (answer[0], len(answer), _wire.identifier(answer)) == (_wire.ANSWER, _wire.SIZE, 7)


def next_write(peer):
    """With the port that it came from."""
    while True:
        data, (_, port) = peer.socket.recvfrom(65536)
        if data[0] in WRITES:
            return BTH(data), port


def nack(peer, reason):
    peer.connection.send(b"refused")
    write, port = next_write(peer)
    packet = BTH(dqp=peer.their_id, psn=write.psn) / NETH(
        nack_reason=reason, entropy=port << 16, nack_psn=write.psn
    )
    peer.send(peer.seal(bytes(packet)[:-4]))
    return write


@pytest.mark.parametrize("reason", [0x01, 0x02, 0x06, 0x07, 0x0A, 0x0B])
def test_a_nack_brings_a_resend(peer, reason):
    first, again = nack(peer, reason), next_write(peer)[0]
    assert (again.psn, first.rtx, again.rtx) == (first.psn, 0, 1)


def test_a_nack_for_an_unexpected_event_ends_the_connection(peer):
    nack(peer, 0x19)
    with pytest.raises(mrc.Error, match="protocol"):
        peer.connection.recv().wait(PATIENCE)


def test_time_alone_sends_probes_and_never_data(peer):
    peer.connection.send(b"unacknowledged")
    opcodes = []
    while opcodes.count(PROBE) < 8:
        opcodes.append(peer.receive()[0])
    assert sum(opcode in WRITES for opcode in opcodes) == 1


def test_a_requester_keeps_within_a_window_that_has_shrunk(open_endpoint, open_peer, tmp_path):
    (file := tmp_path / "mrc.toml").write_text(
        'version = 1\ncongestion = {initial_window = "1M", link_rate = "10G", target_delay = "1s"}'
    )
    server = open_endpoint(encrypt=False, profile=file)
    peer = open_peer(server).connect(encrypt=False).establish()
    (connection := server.accept(PATIENCE)).send(b"the MPR comes with a SACK that makes progress")
    before = next_write(peer)[0].psn
    sack(peer, before, mpr=1)
    peer.answers()
    for _ in range(12):  # of 15 packets each
        connection.send(bytes(60000))

    def settled(count):
        deadline = time.monotonic() + PATIENCE
        while connection.stats().packets_sent < count and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(0.02)
        return connection.stats().packets_sent

    assert settled(1 + 128) == 1 + 128
    sack(peer, (before + 1) % PSNS, mpr=2)
    assert settled(1 + 180) == 1 + 180


def test_a_bitmap_is_aligned_and_an_arrival_time_follows(peer):
    key = peer.server.register(bytearray(8))._native.key
    peer.write(key, b"early", psn=1 << 31 | 200)  # with the bit that asks for a SACK
    answer = answers(peer, SETH)[0]
    assert ((answer.cack_psn + answer.sack_offset) % PSNS, answer.sack_bitmap) == (192, 1 << 8)
    assert answer.cc_fl & 8


def test_a_writes_timestamp_comes_back(peer):
    key = peer.server.register(memory := bytearray(4))._native.key
    stamp = TSETH(tx_timestamp=40000, tsr=1)
    write = (
        BTH(opcode=0xCA, dqp=peer.their_id, psn=0, ackreq=1) / METH(msn=1) / stamp / RETH(r_key=key, dmalen=4)
    )
    peer.send(peer.seal(bytes(write / b"data")[:-4]))
    assert (answers(peer, CCState)[0].tx_timestamp, memory) == (40000, b"data")
