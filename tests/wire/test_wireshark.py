"""The Lua dissector, in tshark, on packets that the scapy layers built."""

import re
import struct
import subprocess
import sys
from pathlib import Path

from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrSegmentRouting
from scapy.layers.l2 import Dot1Q

from mrc.dissect import BTH, METH, RETH, ImmDt, read_capture
from tests.wire import tshark
from tests.wire.packets import ETHER, MANUAL, SAMPLES, V4, V6, flip, frame, message, noise, on_wire, save


def decode_with_both(path):
    shown = tshark.decode(path)
    tshark.assert_agrees_with_scapy(shown, list(read_capture(path)))
    return shown


def test_the_module_prints_the_dissectors_path():
    printed = subprocess.check_output([sys.executable, "-m", "mrc.wireshark"], text=True, timeout=60)
    assert 'Proto("mrc"' in Path(printed.strip()).read_text()


def test_every_field_of_every_packet_on_any_port(tmp_path):
    ports = [4971, 40000, 53, 4791, 44818, 37008]  # the last four belong to other dissectors
    frames = [frame(each, ip=ip, port=port) for ip in (V4, V6) for port in ports for each in SAMPLES.values()]
    shown = decode_with_both(save(tmp_path, frames))
    assert len(shown) == len(frames)
    assert not any("mrc.bad_crc" in each or "mrc.malformed" in each for each in shown)


def test_the_packet_list_says_what_happened(tmp_path):
    record = struct.pack("!QQII", 3, 70000, 1, 0)
    offer = BTH(dqp=7, psn=1) / METH(msn=2) / RETH(r_key=1, dmalen=24) / ImmDt(immediate=2) / record
    expected = {
        "stamped write with immediate": "WRITE_ONLY_IMMEDIATE dqp=7 psn=9 msn=772 va=1234605616436508552"
        " immediate=4277006349 rtx",
        "nak": "NAK dqp=7 psn=9 REMOTE_ACCESS",
        "sack": "SACK dqp=7 psn=405 for=403 SKIP",
        "probe reply": "SACK dqp=7 psn=0 probe=65533 ALWAYS_SKIP",
        "nack": "NACK dqp=7 psn=9 NO_RESOURCE",
        "endpoint request": "ENDPOINT_REQUEST dqp=2 psn=16962 EV_PROBE",
        "REFUSE": "REFUSE sqp=263430 dqp=66051 WRONG_SECRET",
    }
    path = save(tmp_path, [*(frame(SAMPLES[name], port=53) for name in expected), frame(offer, offer)])
    lines = tshark.run(path, "-T", "fields", "-e", "_ws.col.Info", "-e", "mrc.record.size").splitlines()
    assert [line.strip() for line in lines] == [
        *expected.values(),
        "WRITE_ONLY_IMMEDIATE dqp=7 psn=1 msn=2 va=0 OFFER (first of 2)\t70000,70000",
    ]
    refusals = tshark.run(
        path, "-2", "-Y", "mrc.refusal && mrc.icrc_ok == 1", "-T", "fields", "-e", "frame.number"
    )
    assert refusals.split() == ["2", "5", "7"]


def test_bursts_encapsulation_and_other_traffic(tmp_path):
    decoy = bytes(260) + on_wire(SAMPLES["ack"]).ljust(1788, b"\0")
    bursts = [
        list(SAMPLES.values()),
        list(message(decoy, 1024)),
        [*message(noise(1023), 256), *message(noise(9998), 4096, immediate=True, stamped=True)],
    ]
    route = IPv6ExtHdrSegmentRouting(addresses=[V6.dst, "fc00::1"])
    carriers = [
        ETHER / Dot1Q(vlan=7) / V6,
        ETHER / V4 / V6,
        ETHER / IPv6(src="fc00::9", dst="fc00::1") / IPv6ExtHdrSegmentRouting(addresses=["fc00::2"]) / V6,
        ETHER / IPv6(src=V6.src, dst="fc00::1") / route,
    ]
    frames = [frame(*burst, ip=ip, port=40000) for burst in bursts for ip in (V4, V6)]
    frames += [each / UDP(sport=49153, dport=4971) / on_wire(SAMPLES["sack"], V6) for each in carriers]
    frames += [frame(bytes([0xC6 + seed % 43]) + noise(35 + seed, seed), port=40000) for seed in range(100)]
    shown = decode_with_both(save(tmp_path, frames))
    assert len(shown) == 2 * sum(map(len, bursts)) + len(carriers)
    assert not any("mrc.bad_crc" in each for each in shown)


def test_damage_is_flagged_and_never_breaks_the_dissector(tmp_path):
    wires = [on_wire(SAMPLES[name]) for name in ("stamped write with immediate", "sack", "CONNECT")]
    flipped = [flip(wire, index) for wire in wires for index in range(len(wire)) if index != 4]
    cut = [wire[:size] for wire in wires for size in range(12, len(wire))]
    path = save(tmp_path, [frame(data) for data in [*flipped, *cut, b"", b"\xc6"]])
    shown = tshark.decode(path)
    assert len(shown) == len(flipped) + len(cut)
    assert all("mrc.bad_crc" in each for each in shown)
    assert "mrc.malformed" in shown[-1]
    assert "mrc.unknown" in shown[len(flipped) - len(wires[2]) + 2]


def test_short_snapshots_keep_their_headers(tmp_path):
    packets = [*message(noise(2047), 1024), SAMPLES["CONNECT"]]
    frames = [frame(packet, port=port) for port in (40000, 44818) for packet in packets]
    shown = decode_with_both(save(tmp_path, frames, snaplen=14 + 20 + 8 + 76))
    assert [each.get("mrc.payload_size") for each in shown] == [["1024"], ["1023"], None] * 2
    assert not any("mrc.bad_crc" in each or "mrc.malformed" in each for each in shown)


def test_verification_can_be_turned_off(tmp_path):
    path = save(tmp_path, [frame(flip(on_wire(SAMPLES["write"]), 33))])
    (shown,) = tshark.decode(path, "-o", "mrc.verify:FALSE")
    assert "mrc.icrc" in shown
    assert "mrc.icrc_ok" not in shown


def test_the_manuals_filters_are_valid(tmp_path):
    cells = re.findall(r"^\| (`(?:mrc|udp)\..*?) \| ", MANUAL.read_text(), re.MULTILINE)
    filters = [text.replace("\\|", "|") for cell in cells for text in re.findall("`(.*?)`", cell)]
    assert len(filters) == 11
    path = save(tmp_path, [frame(SAMPLES["write"]), frame(SAMPLES["nak"])])
    assert len(tshark.decode(path, "-Y", " || ".join(f"({each})" for each in filters))) == 1
