"""The scapy layers against the specification's tables and scapy's own RoCE layer, and capture reading."""

import re
import subprocess
import sys
import zlib

import pytest
from scapy.contrib import roce
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrSegmentRouting
from scapy.layers.l2 import CookedLinuxV2, Dot1Q
from scapy.packet import Raw
from scapy.utils import wrpcapng

from mrc.dissect import (
    BTH,
    METH,
    RETH,
    SETH,
    Addresses,
    CCState,
    ImmDt,
    Offer,
    Setup,
    bind_port,
    icrc,
    read_capture,
)
from tests.wire.packets import (
    ETHER,
    MANUAL,
    SAMPLES,
    SETUP_VECTORS,
    V4,
    V6,
    VECTORS,
    flip,
    frame,
    message,
    noise,
    on_wire,
    save,
)

both_families = pytest.mark.parametrize("ip", [V4, V6], ids=["ipv4", "ipv6"])


def comparable(value):
    return [bytes(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", SAMPLES)
def test_packets_match_the_documented_layout(name):
    packet, expected = (VECTORS | SETUP_VECTORS)[name]
    wire = on_wire(packet)
    assert wire[:-4] == bytes.fromhex(expected)
    decoded = IP(bytes(V4 / UDP(sport=49153) / packet))[UDP].payload
    assert decoded.layers() == packet.layers()
    for built, parsed in zip(packet.iterpayloads(), decoded.iterpayloads(), strict=True):
        for field, value in built.fields.items():
            assert comparable(parsed.getfieldval(field)) == comparable(value), field
    assert bytes(decoded) == wire
    assert packet.name in decoded.show(dump=True)


@pytest.mark.parametrize("name", SETUP_VECTORS)
def test_setup_packets_end_in_zlibs_crc(name):
    wire = on_wire(SAMPLES[name])
    assert int.from_bytes(wire[-4:], "little") == zlib.crc32(wire[:-4])
    assert Setup(wire).summary().startswith(f"mrc {name.split()[0]} ")


@pytest.mark.parametrize(("name", "layer"), [("CONNECT", Addresses), ("CONNECT 1", Offer)])
def test_an_offer_cut_short_or_of_another_version_stays_raw(name, layer):
    wire = on_wire(SAMPLES[name])
    for data in [*(wire[:size] for size in range(len(wire))), flip(wire, 1)]:
        packet = IP(bytes(V4 / UDP(sport=49153, dport=4971) / data))
        assert layer not in packet
        assert bytes(packet[UDP].payload) == data


@both_families
@pytest.mark.parametrize("name", VECTORS)
def test_icrc_equals_scapys_roce_icrc(ip, name):
    wire = on_wire(SAMPLES[name], ip)
    reference_ip = IP(src=ip.src, dst=ip.dst, id=0, flags="DF") if ip is V4 else ip
    header = roce.BTH(wire[:12] + bytes(4))
    header.icrc = None
    assert on_wire(header / wire[12:-4], reference_ip) == wire
    assert icrc((ip.src, 49153), (ip.dst, 4971), wire[:-4]) == wire[-4:]


def test_icrc_ignores_only_what_the_network_may_change():
    packet = SAMPLES["write"]
    marked = packet.copy()
    marked.reserved1 = 0xC0
    ours = on_wire(packet)[-4:]
    assert on_wire(marked, IP(src=V4.src, dst=V4.dst, id=9, flags="DF", ttl=3, tos=1))[-4:] == ours
    assert on_wire(packet, IP(src=V4.src, dst="192.0.2.3"))[-4:] != ours
    assert on_wire(packet, port=4972)[-4:] != ours
    assert on_wire(packet, IPv6(src=V6.src, dst=V6.dst, fl=1, hlim=2, tc=3)) == on_wire(packet, V6)


def test_an_edited_packet_keeps_its_icrc_until_that_is_deleted():
    packet = IP(bytes(V4 / UDP(sport=49153) / SAMPLES["write"]))
    old = packet[BTH].icrc
    packet[RETH].va = 1
    assert bytes(packet)[-4:] == old
    del packet[BTH].icrc
    assert bytes(packet)[-4:] == icrc((V4.src, 49153), (V4.dst, 4971), bytes(packet)[28:-4]) != old


def test_sack_arithmetic():
    sack, reply = SAMPLES["sack"][SETH], SAMPLES["probe reply"][SETH]
    assert (sack.ack_psn, sack.probe_id, sack.sacked_psns) == (403, None, [673, 675, 676, 736])
    assert (reply.ack_psn, reply.probe_id) == (None, 0xFFFD)
    wrapped = SETH(cack_psn=0xFFFFFE, ack_psn_offset=3, sack_offset=1, sack_bitmap=0b101)
    assert (wrapped.ack_psn, wrapped.sacked_psns) == (1, [0xFFFFFF, 1])


def test_a_header_cut_short_is_not_filled_in():
    wire = on_wire(SAMPLES["sack"])
    for size in range(12, len(wire)):
        packet = BTH(wire[:size])
        assert CCState not in packet
        assert (SETH in packet) == (size >= 12 + 28 + 4)
        assert bytes(packet) == wire[:size]


def test_bind_port_teaches_scapy_another_port(monkeypatch):
    monkeypatch.setattr(UDP, "payload_guess", UDP.payload_guess[:])
    wire = bytes(V4 / UDP(sport=49153, dport=40001) / SAMPLES["ack"])
    assert BTH not in IP(wire)
    bind_port(40001)
    assert IP(wire)[BTH].psn == 9


@both_families
@pytest.mark.parametrize("port", [4971, 40000, 53, 4791])
def test_capture_is_decoded_on_any_port(tmp_path, ip, port):
    frames = [frame(packet, ip=ip, port=port) for packet in SAMPLES.values()]
    found = list(read_capture(save(tmp_path, frames)))
    assert [each.packet.layers() for each in found] == [packet.layers() for packet in SAMPLES.values()]
    assert {(each.source, each.destination, each.dscp, each.ecn, each.icrc_ok) for each in found} == {
        ((ip.src, 49153), (ip.dst, port), 48, 2, True)
    }
    assert found[0].flow_label == (0xABCDE if ip is V6 else 0)


def test_other_traffic_is_left_out(tmp_path):
    strangers = [frame(bytes([0xC6 + seed % 26]) + noise(35 + seed, seed), port=40000) for seed in range(100)]
    path = save(tmp_path, [*strangers, frame(SAMPLES["ack"], port=40001), frame(b"")])
    assert [each.destination[1] for each in read_capture(path)] == [40001]
    assert [each.icrc_ok for each in read_capture(path, port=40000)] == [False] * 100


@both_families
@pytest.mark.parametrize(("pmtu", "size"), [(256, 1024), (1024, 3073), (1024, 4096), (4096, 9998)])
def test_bursts_are_taken_apart(tmp_path, ip, pmtu, size):
    data = noise(size)
    packets = [*message(data, pmtu), *message(data, pmtu, immediate=True, stamped=True)]
    frames = [frame(*packets, ip=ip), frame(*SAMPLES.values(), ip=ip)]
    found = list(read_capture(save(tmp_path, frames)))
    assert len(found) == len(packets) + len(SAMPLES)
    assert all(each.icrc_ok for each in found)
    assert b"".join(each.packet[Raw].load for each in found[: len(packets)]) == data * 2
    assert found[len(packets) - 1].packet[ImmDt].immediate == 42


def test_payload_that_resembles_a_header_does_not_split_a_packet(tmp_path):
    data = bytes(260) + on_wire(SAMPLES["ack"]).ljust(1788, b"\0")
    found = list(read_capture(save(tmp_path, [frame(*message(data, 1024))])))
    assert [(each.size, each.icrc_ok) for each in found] == [(1060, True)] * 2


def test_corruption_is_pinned_on_its_packet(tmp_path):
    first, middle, last = map(on_wire, message(noise(3000), 1024))
    path = save(tmp_path, [frame(first, flip(middle, 500), last), frame(first, flip(middle, 1), last)])
    assert [each.icrc_ok for each in read_capture(path, port=4971)] == [True, False, True] * 2


def test_a_damaged_setup_packet_fails_its_crc(tmp_path):
    path = save(tmp_path, [frame(flip(on_wire(SAMPLES["CONNECT"]), 90))])
    assert [each.icrc_ok for each in read_capture(path)] == [False]


def test_a_packet_quoted_by_an_icmp_error_is_not_counted_again(tmp_path):
    sent = frame(SAMPLES["HELLO"])
    path = save(tmp_path, [sent, ETHER / V4 / ICMP(type=3, code=3) / bytes(sent[IP])])
    assert len(list(read_capture(path))) == 1


@pytest.mark.parametrize("kept", [12, 30, 70, 120])
def test_any_snapshot_length_keeps_the_bytes_present(tmp_path, kept):
    found = list(read_capture(save(tmp_path, map(frame, SAMPLES.values()), snaplen=14 + 20 + 8 + kept)))
    assert [bytes(each.packet) for each in found] == [on_wire(packet)[:kept] for packet in SAMPLES.values()]


def test_short_snapshot_keeps_the_headers(tmp_path):
    frames = [frame(packet, port=40000) for packet in message(noise(2047), 1024)]
    found = list(read_capture(save(tmp_path, frames, snaplen=14 + 20 + 8 + 32)))
    assert [(each.size, each.icrc_ok, each.packet[RETH].va) for each in found] == [
        (1060, None, 0),
        (1060, None, 1024),
    ]
    assert found[1].packet[METH].msn == 1
    assert bytes(found[1].packet) == found[1].data


@pytest.mark.parametrize(
    "below",
    [
        ETHER / Dot1Q(vlan=7) / V6,
        CookedLinuxV2() / V6,
        ETHER / IPv6(src="fc00::9", dst="fc00:0:1:2::") / V6,
        ETHER / IPv6(src="fc00::9", dst="fc00::1") / IPv6ExtHdrSegmentRouting(addresses=["fc00::2"]) / V6,
        ETHER / IPv6(src=V6.src, dst="fc00::1") / IPv6ExtHdrSegmentRouting(addresses=[V6.dst, "fc00::1"]),
    ],
    ids=["vlan", "any device", "usid", "srh", "inline srh"],
)
def test_encapsulated_pcapng(tmp_path, below):
    path = tmp_path / "capture.pcapng"
    wrpcapng(str(path), [below / UDP(sport=49153, dport=4971) / on_wire(SAMPLES["sack"], V6)])
    assert [(each.destination, each.icrc_ok) for each in read_capture(path)] == [((V6.dst, 4971), True)]


def test_a_file_that_is_no_capture_is_named(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a capture at all")
    with pytest.raises(ValueError, match=r"notes\.txt is not a pcap"):
        list(read_capture(path))


def test_missing_scapy_names_the_extra():
    script = "import sys; sys.modules['scapy'] = None; import mrc.dissect"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "pip install 'mrc-transport[dissect]'" in result.stderr


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    save(tmp_path, map(frame, SAMPLES.values())).rename(tmp_path / "run.pcap")
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(example, {})
    counted, built = capsys.readouterr().out.splitlines()
    assert counted == "[(('192.0.2.1', 49153), 1)]"
    assert built.startswith("MRC WRITE_ONLY_IMMEDIATE dqp=5 psn=1")
