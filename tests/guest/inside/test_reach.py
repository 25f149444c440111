"""VRFs, bonds, and the neighbour table, which is the whole machine's."""

import contextlib
from pathlib import Path

import pytest

import mrc
from tests.lab.traffic import both_families, udp_socket
from tests.reach.build import Built, available_drivers
from tests.reach.check import check
from tests.reach.draw import draw
from tests.reach.shapes import addresses, at, rails


def put_in_vrf(host, number):
    vrf, nic = f"vrf{number}", f"eth{number}"
    host.ip(f"link add {vrf} up type vrf table {10 + number}", f"link set {nic} master {vrf}")


@both_families
def test_a_named_nic_in_a_vrf(net, link, family):
    a, b, _ = rails(net, 1)
    for host in a, b:
        put_in_vrf(host, 0)
    named = {"interfaces": "eth0"}
    link(a, b, at(b, family), client=named, server=named).assert_sent_by("eth0")


def test_a_plane_in_a_vrf_is_found_and_stands_in_for_the_dialled_one(net, link):
    a, b, cables = rails(net, 2)
    for host in a, b:
        put_in_vrf(host, 1)
    pair = link(a, b, at(b))
    pair.assert_sent_by("eth0", "eth1")
    pair.assert_survives(cables[0].black_hole())


@pytest.mark.parametrize("mode", ["active-backup", "balance-xor xmit_hash_policy layer3+4"])
def test_a_bond_is_one_plane_and_outlives_a_member(net, link, mode):
    a, b = net.host("a"), net.host("b")
    cables = [net.cable(a, b) for _ in range(2)]
    for number, host in enumerate((a, b), 1):
        host.ip(
            f"link add bond0 type bond mode {mode} miimon 50",
            *(f"link set eth{n} {step}" for n in range(2) for step in ("down", "master bond0")),
            "link set bond0 up",
            f"address add {addresses(0, number)[0]} dev bond0",
        )
    pair = link(a, b, "10.0.0.2")
    pair.assert_sent_by("bond0", "eth0")
    assert {plane.interface for plane in pair.near.stats().planes} == {"bond0"}
    with cables[0].unplug():
        pair.assert_sent_by("bond0", "eth1")


@contextlib.contextmanager
def small_neighbour_table(size):
    limit = Path("/proc/sys/net/ipv4/neigh/default/gc_thresh3")
    before = limit.read_text()
    limit.write_text(str(size))
    try:
        yield
    finally:
        limit.write_text(before)


def test_a_full_neighbour_table_is_named(net):
    a, b, _ = rails(net, 1)
    a.ip(
        *(
            f"neighbour add 10.0.0.{100 + n} dev eth0 lladdr 02:00:00:00:00:01 nud reachable"
            for n in range(40)
        )
    )
    with a.enter():
        client = mrc.Endpoint()
    with client, small_neighbour_table(8), udp_socket(a) as witness:
        witness.setsockopt(0, 11, 1)  # IP_RECVERR, without which the refusal is silent
        with pytest.raises(OSError, match="No buffer space"):
            witness.sendto(b"", at(b))
        with pytest.raises(mrc.ConnectError, match="neighbour"):
            client.connect(at(b), timeout=1)


@pytest.mark.parametrize("driver", ["bond", "vrf"])
def test_a_drawn_set_up(make_lab, driver):
    drivers = available_drivers()
    setups = (draw(seed, drivers) for seed in range(200))
    setup = min((s for s in setups if driver in s.traits and s.wires[3:]), key=lambda s: len(s.describe()))
    print(setup.describe())
    verdict = check(make_lab(setup, preset=Built), patience=10, quiet=1, log=print)
    assert verdict.failure is None and verdict.stage != "unreachable"
