"""What captures and switches see of a connection."""

from collections import Counter

from mrc.dissect import BTH, NETH, RETH, read_capture
from mrc.lab import Queue
from tests.lab.traffic import both_families
from tests.netns.pair import MIB

WRITES, SACK, NACK = range(0xC6, 0xCC), 0xDC, 0xDD
DATA, CONTROL = 0, 48
NOT_ECT, ECT = 0, 2
PLAIN = {"client": {"encrypt": False}, "server": {"encrypt": False}}


def captured_write(pair, path):
    with pair.a.capture(path, snaplen=160) as capture:
        pair.write()
    assert capture.missed == 0
    return list(read_capture(path))


def writes_in(packets):
    return [packet for packet in packets if packet.data[0] in WRITES]


@both_families
def test_one_write_uses_all_planes_and_many_source_ports(lab, connect, tmp_path, family):
    pair = connect(*lab.hosts, family=family, size=32 * MIB, **PLAIN)
    packets = captured_write(pair, tmp_path / "write.pcap")
    writes = [packet for packet in writes_in(packets) if packet.size > 4096]
    planes = Counter((packet.source[0], packet.destination[0]) for packet in writes)
    assert set(planes) == {tuple(getattr(nic, family) for nic in plane.nics) for plane in lab.planes}
    assert min(planes.values()) > 8192 / 16
    assert len({packet.source[1] for packet in writes}) >= 64
    assert family == "ipv4" or len({packet.flow_label for packet in writes}) >= 64
    assert {int.from_bytes(packet.data[16:24]) for packet in writes} == set(range(0, 32 * MIB, 4096))
    assert all(packet.packet[RETH].va == int.from_bytes(packet.data[16:24]) for packet in writes[::64])
    theirs = {destination for _, destination in planes}
    sacks = [packet for packet in packets if packet.data[0] == SACK and packet.source[0] in theirs]
    assert len({packet.source[0] for packet in sacks}) == 4 < len({packet.source[1] for packet in sacks})
    assert all(packet.icrc_ok for packet in sacks)


@both_families
def test_data_and_control_have_their_own_classes(lab, connect, tmp_path, family):
    pair = connect(*lab.hosts, family=family, size=MIB)
    packets = captured_write(pair, tmp_path / "classes.pcap")
    assert {(packet.dscp, packet.ecn) for packet in writes_in(packets)} == {(DATA, ECT)}
    assert {(packet.dscp, packet.ecn) for packet in packets if packet.data[0] == SACK} == {(CONTROL, NOT_ECT)}


def test_a_profile_sets_the_classes(lab, connect, tmp_path):
    profile = tmp_path / "profile.toml"
    profile.write_text("version = 1\n[dscp]\ndata = 26\nretransmit = 27\ncontrol = 40\n")
    pair = connect(*lab.hosts, size=MIB, client={"profile": profile}, server={"profile": profile})
    with lab.drop(0.1) as loss:
        packets = captured_write(pair, tmp_path / "classes.pcap")
    classes = {(packet.packet[BTH].rtx, packet.dscp) for packet in writes_in(packets)}
    assert loss.packets > 0 and classes == {(0, 26), (1, 27)}
    assert {packet.dscp for packet in packets if packet.data[0] == SACK} == {40}


@both_families
def test_marks_reach_the_sender(make_lab, connect, family):
    lab = make_lab(rate="200M", queue=Queue(ecn=(4000, 30_000)))
    pair = connect(*lab.hosts, family=family)
    pair.write_until(lambda: all(plane.packets_marked > 5 for plane in pair.planes().values()))
    assert all(plane.queue_counters().marked > 0 for plane in lab.planes)
    assert sum(path.marked for path in pair.sender.stats().paths) > 0


@both_families
def test_trimmed_packets_are_nacked_and_never_placed(make_lab, connect, tmp_path, family):
    lab = make_lab(rate="200M", queue=Queue(trim=8000))
    pair = connect(*lab.hosts, family=family, **(PLAIN if family == "ipv4" else {}))
    packets = captured_write(pair, tmp_path / "trim.pcap")
    trimmed = sum(plane.queue_counters().trimmed for plane in lab.planes)
    nacks = [packet for packet in packets if packet.data[0] == NACK]
    assert trimmed > 0 and pair.receiver.stats().trimmed_packets == trimmed
    assert pair.receiver.stats().corrupt_packets == 0
    assert trimmed * 0.9 <= len(nacks) <= trimmed
    assert {packet.dscp for packet in nacks} == {CONTROL}
    assert family == "ipv6" or {packet.packet[NETH].nack_reason for packet in nacks} == {1}
    assert sum(plane.packets_trimmed for plane in pair.planes().values()) > 0
    assert pair.sender.stats().packets_resent >= trimmed * 0.9
