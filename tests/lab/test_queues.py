import socket
import time

import pytest

from mrc.lab import LeafSpine, Queue
from tests.lab.traffic import both_families, drain, udp_socket

ECT, CE, TRIMMED = 2, 3, 49
WRITE_MIDDLE = 0xC7


def send_and_read(lab, family, payloads, traffic_class=ECT):
    """The (payload, traffic class) of all that the queue lets through, in order of arrival."""
    a, b = lab.hosts
    level, sending, receiving = {
        "ipv4": (socket.IPPROTO_IP, socket.IP_TOS, socket.IP_RECVTOS),
        "ipv6": (socket.IPPROTO_IPV6, socket.IPV6_TCLASS, socket.IPV6_RECVTCLASS),
    }[family]
    counters, got = lab.planes[0].queue_counters, []
    dropped_before = counters().dropped
    with udp_socket(a, family) as sender, udp_socket(b, family, 9) as receiver:
        sender.setsockopt(level, sending, traffic_class)
        receiver.setsockopt(level, receiving, 1)
        receiver.settimeout(0.02)
        for payload in payloads:
            sender.sendto(payload, (getattr(b, family), 9))
        for _ in range(len(payloads) + 200):
            if len(got) + counters().dropped - dropped_before == len(payloads):
                return got
            try:
                payload, notes, *_ = receiver.recvmsg(9000, 64)
            except TimeoutError:
                continue
            got.append((payload, notes[0][2][0]))
    pytest.fail(f"{len(got)} of {len(payloads)} packets arrived; {counters()}")


def packets(count, opcode=WRITE_MIDDLE):
    return [bytes([opcode, number]).ljust(4000, b"\1") for number in range(count)]


@both_families
def test_marks_rise_with_the_depth_of_the_queue(make_lab, family):
    lab = make_lab(2, 1, rate="2M", queue=Queue(limit=100_000, ecn=(15_000, 30_000)))
    got = send_and_read(lab, family, packets(150))
    marks = [traffic_class == CE for _, traffic_class in got]
    counters = lab.planes[0].queue_counters()
    assert not any(marks[:35]) and all(marks[-5:])  # The burst of 128 KiB meets no queue.
    assert counters.marked == sum(marks) and counters.dropped > 0 and counters.trimmed == 0
    assert {len(payload) for payload, _ in got} == {4000}


def test_packets_that_are_not_ecn_capable_stay_unmarked(make_lab):
    lab = make_lab(2, 1, queue=Queue(ecn=(0, 0)), fabric=LeafSpine(spines=1))
    assert [mark for _, mark in send_and_read(lab, "ipv4", packets(5), 10 << 2)] == [10 << 2] * 5
    assert [mark for _, mark in send_and_read(lab, "ipv6", packets(5), 10 << 2 | ECT)] == [10 << 2 | CE] * 5
    assert lab.planes[0].queue_counters().marked == 5


@both_families
def test_a_deep_queue_trims_and_the_headers_overtake(make_lab, family):
    lab = make_lab(2, 1, rate="5M", queue=Queue(limit=100_000, trim=100_000))
    got = send_and_read(lab, family, packets(120))
    trimmed = [payload for payload, traffic_class in got if traffic_class == TRIMMED << 2 | ECT]
    assert len(got) == 120 and len(trimmed) == lab.planes[0].queue_counters().trimmed > 0
    assert all(payload == packets(120)[payload[1]][:32] for payload in trimmed)
    assert len(got[-1][0]) == 4000


@both_families
def test_only_writes_are_trimmed_and_keep_all_their_headers(make_lab, family):
    lab = make_lab(2, 1, queue=Queue(trim=0))
    sent = [packets(1, opcode)[0] for opcode in range(0xC5, 0xCD)]
    stamped = bytes([WRITE_MIDDLE]).ljust(4000, b"\x10")
    got = send_and_read(lab, family, [*sent, stamped, bytes([WRITE_MIDDLE]), b""])
    assert [len(payload) for payload, _ in got] == [4000, 32, 32, 32, 36, 32, 36, 4000, 36, 1, 0]


@pytest.mark.parametrize("options", [{"ecn": (9, 1)}, {"trim": 600_000}, {"limit": 0}])
def test_bad_thresholds_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Queue(**options)


def test_a_host_sends_no_faster_than_its_cable_to_several_others(make_lab):
    source, *targets = make_lab(4, 1, rate="8M").hosts
    receivers = [udp_socket(target, port=9) for target in targets]
    began = time.monotonic()
    with udp_socket(source) as sender:
        for payload in packets(30):  # Within the burst of each target's own port.
            for target in targets:
                sender.sendto(payload, (target.ipv4, 9))
        for receiver in receivers:
            with receiver:
                receiver.settimeout(5)
                assert [receiver.recv(9000) for _ in range(30)] == packets(30)
                assert drain(receiver) == []
    assert time.monotonic() - began > (90 * 4000 - 128 * 1024) * 8 / 8e6
