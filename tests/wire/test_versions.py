"""Stored captures of set-up version 1 dissect as those of version 2 do."""

import pytest

from mrc.dissect import Offer, Setup, read_capture
from tests.wire import tshark
from tests.wire.packets import SAMPLES, SETUP_VECTORS, frame, save


def capture_of(tmp_path, packets):
    return save(tmp_path, [frame(packet, port=40000) for packet in packets])


@pytest.fixture
def old_capture(tmp_path):
    packets = [SAMPLES[name].copy() for name in SETUP_VECTORS]
    for packet in packets:
        packet.version = 1
    return capture_of(tmp_path, packets)


def test_scapy_reads_version_1(old_capture):
    captured = list(read_capture(old_capture))
    assert all(each.data[:2] == b"\xf0\x01" and each.icrc_ok for each in captured)
    assert [each.packet[Setup].layers() for each in captured] == [
        SAMPLES[name].layers() for name in SETUP_VECTORS
    ]


def test_tshark_reads_version_1(old_capture):
    shown = tshark.decode(old_capture)
    tshark.assert_agrees_with_scapy(shown, list(read_capture(old_capture)))
    assert len(shown) == len(SETUP_VECTORS) and not any("mrc.unknown" in each for each in shown)


@pytest.mark.parametrize(("flag", "bit"), [("confined", 16), ("unconfined", 32)])
def test_both_read_the_flags_of_version_2(tmp_path, flag, bit):
    packet = SAMPLES["CONNECT"].copy()
    packet[Offer].flags = bit
    path = capture_of(tmp_path, [packet])
    (captured,) = read_capture(path)
    assert captured.packet[Offer].flags == flag
    tshark.assert_agrees_with_scapy(tshark.decode(path), [captured])
