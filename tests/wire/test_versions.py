"""Other releases: their captures open whole, and their endpoints are refused at once.

version1.pcap is a session between two endpoints of the release that spoke version 1, on a lab of one plane: a
handshake with a secret, a look-up, a notified write of 3,000 bytes and a close. Then a dialler of version 3
greets that listener, which refuses it.
"""

import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from scapy.packet import Raw

import mrc
from mrc.dissect import RETH, Offer, Setup, read_capture
from tests.wire import tshark

OLD = Path(__file__).with_name("version1.pcap")
PATIENCE = 20
REFUSE, UNKNOWN_VERSION = 5, 16


def first(kind):
    return next(each.data for each in read_capture(OLD) if each.data[:3] == bytes([0xF0, 1, kind]))


def with_crc(packet):
    return packet + zlib.crc32(packet).to_bytes(4, "little")


@pytest.fixture
def other():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", 0))
        other.settimeout(PATIENCE)
        yield other


def test_scapy_reads_version_1():
    captured = list(read_capture(OLD))
    assert all(each.icrc_ok and not each.sealed for each in captured)
    setups = [each.packet for each in captured if Setup in each.packet and each.packet.version == 1]
    assert {
        (setup.sprintf("%type%"), *(layer.__name__ for layer in setup.layers()[1:])) for setup in setups
    } == {
        ("HELLO", "Cookie"),
        ("COOKIE", "Cookie"),
        ("CONNECT", "Cookie", "Offer"),
        ("ACCEPT", "Cookie", "Offer"),
        ("PROOF", "Proof"),
        ("PING", "Ping"),
        ("PING", "Ping", "Raw"),
        ("PONG", "Ping"),
        ("CLOSE", "Close"),
        ("CLOSED", "Close"),
        ("REFUSE",),
    }
    assert all(setup[Offer].flags.secret and setup[Offer].addresses for setup in setups if Offer in setup)
    written = {
        each.packet.va: each.packet[Raw].load
        for each in captured
        if RETH in each.packet and each.packet.dmalen == 3000
    }
    assert b"".join(written[va] for va in sorted(written)) == b"old" * 1000


def test_tshark_reads_version_1(tmp_path):
    path = tmp_path / OLD.name
    path.write_bytes(OLD.read_bytes())
    shown = tshark.decode(path, "-Y", "!icmp && !icmpv6")
    tshark.assert_agrees_with_scapy(shown, list(read_capture(path)))
    assert not any("mrc.unknown" in each or "mrc.malformed" in each for each in shown)


@pytest.mark.parametrize("version", [1, 2, 4])
def test_a_dialler_of_another_version_is_refused_and_logged(other, version):
    hello = first(1)
    with mrc.Endpoint(0, interfaces="127.0.0.1", paths=1) as listener:
        other.sendto(with_crc(bytes([0xF0, version]) + hello[2:-4]), ("127.0.0.1", listener.port))
        answer = Setup(other.recv(2048))
        assert (answer.type, answer.reason) == (REFUSE, UNKNOWN_VERSION)
        assert (answer.dqp, answer.destination_tag) == (Setup(hello).sqp, Setup(hello).source_tag)
        assert any("different versions" in str(event) for event in listener.events())


@pytest.mark.parametrize("version", [1, 2, 4])
def test_a_listener_of_another_version_fails_the_dial_with_the_cause(other, version):
    refusal = Setup(first(REFUSE))
    with mrc.Endpoint(interfaces="127.0.0.1", paths=1) as dialler, ThreadPoolExecutor(1) as pool:
        dialling = pool.submit(dialler.connect, other.getsockname(), 100 * PATIENCE)
        hello, source = other.recvfrom(2048)
        refusal.version, refusal.dqp, refusal.destination_tag = (
            version,
            Setup(hello).sqp,
            Setup(hello).source_tag,
        )
        other.sendto(with_crc(bytes(refusal)[:-4]), source)
        with pytest.raises(mrc.ConnectError, match="different versions"):
            dialling.result(PATIENCE)
