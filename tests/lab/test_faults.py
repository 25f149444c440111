import socket
import time

import pytest

from mrc.lab import LabError
from tests.lab.traffic import both_families, eventually, exchange, is_silent, numbered, udp_socket, works


@both_families
def test_loss_is_counted_exactly_and_heals(lab, family):
    a, b = lab.hosts
    with lab.drop(0.2) as loss:
        got = exchange(a, b, numbered(2000), plane=2, family=family, expect=lambda: 2000 - loss.packets)
    assert 300 < loss.packets == 2000 - len(got) < 500
    assert works(a, b, plane=2, family=family)
    assert not loss.active and lab.faults == ()


def test_black_hole_is_silent_and_spares_other_planes(lab):
    a, b = lab.hosts
    hole = lab.planes[1].black_hole()
    assert is_silent(a, b, plane=1) and is_silent(b, a, plane=1, family="ipv6")
    assert a.nics[1].is_up and works(a, b, plane=0)
    assert hole.packets == 10
    lab.heal()
    assert works(a, b, plane=1)


def test_one_way_faults(make_lab):
    a, b, c = make_lab(3, 1).hosts
    with a.outbound.black_hole():
        assert is_silent(a, b) and works(b, a) and works(c, b)
    with a.nics[0].inbound.black_hole():
        assert is_silent(b, a) and works(a, b) and works(b, c)


@pytest.mark.parametrize("where", ["outbound", "inbound"])
def test_duplication(lab, where):
    a, b = lab.hosts
    with (a.outbound if where == "outbound" else b.inbound).duplicate(1):
        assert sorted(exchange(a, b, numbered(50), expect=lambda: 100)) == sorted(numbered(50) * 2)
    with lab.duplicate(0.2) as fault:
        got = exchange(a, b, numbered(500), expect=lambda: 500 + fault.packets)
    assert 50 < fault.packets == len(got) - 500 < 150


@both_families
def test_corruption_reaches_the_socket(lab, family):
    a, b = lab.hosts
    with lab.corrupt(0.2) as fault:
        got = exchange(a, b, [bytes(333)] * 500, family=family)
    flipped = [int.from_bytes(payload).bit_count() for payload in got]
    assert len(got) == 500 and max(flipped) == 1
    assert 50 < sum(flipped) == fault.packets < 150


@both_families
def test_corruption_repairs_a_real_checksum(lab, family):
    a, b = lab.hosts
    with udp_socket(a, family) as sender, udp_socket(b, family) as receiver, lab.corrupt(1):
        receiver.settimeout(3)
        address = getattr(b, family), receiver.getsockname()[1]
        for _ in range(100):  # A corked datagram is summed in software, so the receiver checks it.
            sender.sendto(bytes(50), socket.MSG_MORE, address)
            sender.sendto(bytes(51), address)
            assert int.from_bytes(receiver.recv(200)).bit_count() == 1


def test_faults_stack_and_each_hits_a_packet_once(lab):
    a, b = lab.hosts
    first, delay, copies, last = lab.drop(0.1), lab.delay(0.001), lab.duplicate(0.1), b.inbound.drop(0.1)

    def survivors():
        return 1000 - first.packets + copies.packets - last.packets

    got = exchange(a, b, numbered(1000), expect=survivors)
    assert len(got) == survivors() and delay.packets == 1000 - first.packets
    assert min(first.packets, copies.packets, last.packets) > 40


@pytest.mark.parametrize("kind", ["down", "unplug"])
def test_link_returns_with_its_addresses(lab, kind):
    a, b = lab.hosts
    for _ in range(2):
        with getattr(a.nics[1], kind)():
            eventually(lambda: not a.nics[1].is_up)
            assert is_silent(b, a, plane=1) and works(b, a, plane=0)
        assert a.nics[1].is_up
        assert works(a, b, plane=1) and works(a, b, plane=1, family="ipv6")
        assert works(b, a, plane=1, family="ipv6")


def test_overlapping_link_faults_heal_in_any_order(lab):
    a, b = lab.hosts
    faults = [a.nics[0].down(), a.unplug(), a.nics[0].down()]
    for fault in faults:
        assert is_silent(b, a)
        fault.heal()
    assert works(a, b) and works(b, a, family="ipv6")


def test_mtu_black_hole(lab):
    with lab.mtu_black_hole(1500) as hole:
        assert exchange(*lab.hosts, [bytes(1473), bytes(1472)], expect=lambda: 1) == [bytes(1472)]
    assert hole.packets == 1


def test_delay_keeps_order_and_healing_loses_nothing(lab):
    a, b = lab.hosts
    with udp_socket(a) as sender, udp_socket(b) as receiver, lab.delay(0.025) as delay:
        receiver.settimeout(3)
        times = []
        for _ in range(5):
            start = time.monotonic()
            sender.sendto(b"x", (b.ipv4, receiver.getsockname()[1]))
            receiver.recv(1)
            times.append(time.monotonic() - start)
        assert 0.025 <= min(times) < 0.045
        for payload in numbered(50):
            sender.sendto(payload, (b.ipv4, receiver.getsockname()[1]))
        delay.heal()
        assert [receiver.recv(200) for _ in range(50)] == numbered(50)
    assert (delay.packets, delay.overflows) == (55, 0)


def test_reordering(lab):
    with lab.reorder(0.2) as fault:
        got = exchange(*lab.hosts, numbered(300))
    assert got != numbered(300) == sorted(got) and 25 < fault.packets < 100


@pytest.mark.parametrize("unplug", [False, True])
def test_flapping(lab, unplug):
    a, b = lab.hosts
    outcomes = set()
    with b.nics[0].flap(0.05, 0.05, unplug=unplug) as flap:
        eventually(lambda: outcomes.add(is_silent(a, b)) or (len(outcomes) == 2 and flap.outages >= 3))
    assert unplug or flap.packets > 0
    assert works(a, b)


def test_bad_faults_are_refused_and_leave_nothing(lab):
    for bad in (lambda: lab.drop(2), lambda: lab.delay(25), lambda: lab.flap(0, 1)):
        with pytest.raises(ValueError):
            bad()
    held = [lab.hosts[1].nics[3].outbound.drop(0) for _ in range(64)]
    with pytest.raises(LabError, match="already has 64 faults"):
        lab.black_hole()
    assert lab.faults == tuple(held) and works(*lab.hosts)
