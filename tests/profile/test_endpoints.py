"""What a file promises of the endpoint that follows it."""

import random
import socket

import mrc
from mrc._profile import ConfigError, load
from tests.reach.conftest import make_lab, net
from tests.reach.shapes import rails

__all__ = ["make_lab", "net"]

VALUES = {
    **{
        f"dscp.{name}": [0, 1, 48, 49, 50, 63]
        for name in ("data", "retransmit", "control", "trimmed", "trimmed_last_hop")
    },
    "congestion.link_rate": ['"1M"', '"25GbE"', "25e9", '"1.25TB/s"', '"11T"', "999999"],
    "congestion.target_delay": ['"1us"', '"999ns"', '"1s"', '"2s"'],
    "congestion.initial_window": ['"4K"', '"1G"', "4095"],
    "congestion.max_window": ['"4K"', '"1G"', '"2G"'],
    "congestion.gamma": [0, 1e-300, 1, "nan"],
    "profile.count": [1, 2, 512, 513],
}


def test_every_file_that_is_accepted_opens_an_endpoint(tmp_path):
    dice, file, accepted = random.Random(1), tmp_path / "mrc.toml", 0
    for _ in range(300):
        keys = dice.sample(sorted(VALUES), 3)
        file.write_text("version = 1\n" + "".join(f"{key} = {dice.choice(VALUES[key])}\n" for key in keys))
        try:
            load(file)
        except ConfigError:
            continue
        mrc.Endpoint(profile=file, interfaces="127.0.0.1", paths=1).close()
        accepted += 1
    assert 30 < accepted < 270


def sent_packets(net, family, **options):
    """The IP packets of a small plain write, as they reach the peer."""
    a, b, _ = rails(net, 1)
    with b.enter():
        server = mrc.Endpoint(0, encrypt=False, burst=1)
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
    with server, tap, a.enter(), mrc.Endpoint(encrypt=False, burst=1, **options) as client:
        tap.bind(("eth0", 3))
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        server.register(bytearray(1 << 15), name="r")
        connection = client.connect((getattr(b, family), server.port))
        connection.write(bytes(1 << 15), connection.region("r")).wait(10)
        tap.setblocking(False)
        packets = []
        while True:
            try:
                packets.append(tap.recv(2048))
            except BlockingIOError:
                return packets


def test_a_label_of_zero_leaves_as_zero(net, tmp_path):
    (file := tmp_path / "mrc.toml").write_text(
        'version = 1\n[profile]\nmode = "explicit"\nformat = "structured"\n'
        "evs = [{port = 5000, label = 0}, {port = 5001, label = 7}]"
    )
    packets = sent_packets(net, "ipv6", profile=file)
    seen = {(int.from_bytes(p[40:42]), int.from_bytes(p[1:4]) & 0xFFFFF) for p in packets if p[6] == 17}
    assert {each for each in seen if each[0] in (5000, 5001)} == {(5000, 0), (5001, 7)}


def test_plain_single_packets_have_no_checksum_and_the_identification_that_their_icrc_covers(net):
    packets = [p for p in sent_packets(net, "ipv4", interfaces="10.0.0.1") if p[0] == 0x45 and p[9] == 17]
    assert len(packets) > 32
    assert {(p[4:8], p[26:28]) for p in packets} == {(b"\0\0\x40\0", b"\0\0")}
