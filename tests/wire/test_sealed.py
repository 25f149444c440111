"""What both decoders say of sealed packets, and of the ICRC on a translated path."""

import zlib

import pytest

from mrc.dissect import BTH, Sealed, read_capture
from tests.wire import tshark
from tests.wire.packets import SAMPLES, SEALED_VECTORS, V4, V6, flip, frame, noise, on_wire, save

SEALED = [packet for packet, _ in SEALED_VECTORS.values()]


def sealed_write(size, counter):
    return BTH(opcode=0xC7, dqp=7) / Sealed(ciphertext=noise(size, counter), counter=counter)


@pytest.mark.parametrize("name", SEALED_VECTORS)
def test_sealed_packets_match_the_documented_layout(tmp_path, name):
    packet, expected = SEALED_VECTORS[name]
    assert on_wire(packet) == bytes.fromhex(expected)
    (found,) = read_capture(save(tmp_path, [frame(packet, port=40000)]))
    assert (found.sealed, found.icrc_ok, found.packet[Sealed].counter) == (True, None, 1 << 24 | 5)
    assert found.packet.layers() == packet.layers()
    assert bytes(found.packet) == found.data
    assert found.packet.summary().endswith("sealed counter=16777221")


def test_the_packet_list_says_so(tmp_path):
    path = save(tmp_path, [frame(packet, port=40000) for packet in [*SEALED, SAMPLES["ack"]]])
    assert tshark.run(path, "-Y", "mrc.sealed", "-T", "fields", "-e", "_ws.col.Info").splitlines() == [
        "WRITE_ONLY dqp=7 psn=9 sealed counter=16777221",
        "PING sqp=263430 dqp=66051 sealed counter=16777221",
    ]


def test_sealed_bursts_are_taken_apart(tmp_path):
    writes = [sealed_write(size, counter) for counter, size in enumerate([1428] * 40 + [24])]
    mixed = [*SEALED, *SEALED, SAMPLES["sack"], SEALED[1], SAMPLES["HELLO"]]
    path = save(tmp_path, [frame(*writes, port=40000), frame(*mixed, port=40000)])
    found = list(read_capture(path))
    assert [each.data for each in found] == [on_wire(packet, port=40000) for packet in writes + mixed]
    tshark.assert_agrees_with_scapy(tshark.decode(path), found)


def test_a_short_snapshot_invents_no_counter(tmp_path):
    path = save(tmp_path, [frame(sealed_write(1428, 1)), frame(SEALED[1])], snaplen=14 + 20 + 8 + 100)
    found = list(read_capture(path))
    assert [(each.size, each.packet[Sealed].counter) for each in found] == [(1464, None), (112, None)]
    assert [bytes(each.packet) for each in found] == [each.data for each in found]
    tshark.assert_agrees_with_scapy(tshark.decode(path), found)


def test_any_cut_of_a_sealed_packet_decodes(tmp_path):
    cuts = [wire[:size] for wire in map(on_wire, SEALED) for size in range(12, len(wire))]
    path = save(tmp_path, map(frame, cuts))
    found, shown = list(read_capture(path, port=4971)), tshark.decode(path)
    assert [bytes(each.packet) for each in found] == cuts
    assert [Sealed not in each.packet for each in found] == ["mrc.malformed" in each for each in shown]


def test_a_translated_icrc_survives_translation(tmp_path):
    packet = SAMPLES["write"].copy()
    packet.p_key = 0x7E41
    wire = on_wire(packet, V6, port=1)
    assert int.from_bytes(wire[-4:], "little") == zlib.crc32(wire[:4] + b"\xff" + wire[5:-4])
    path = save(tmp_path, [frame(wire, wire, ip=V4, port=40000), frame(flip(wire, 33))])
    found = list(read_capture(path))
    assert [each.icrc_ok for each in found] == [True, True, False]
    tshark.assert_agrees_with_scapy(tshark.decode(path), found)
