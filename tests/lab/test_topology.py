"""Free-form topologies, with plain UDP."""

import contextlib
import os
import socket

import pytest

from mrc.lab import LabError
from tests.lab.traffic import both_families, drain, eventually, has_ended, udp_socket
from tests.reach.conftest import net
from tests.reach.shapes import addresses, python, rails, routed

__all__ = ["net"]


@pytest.fixture
def udp():
    with contextlib.ExitStack() as sockets:
        yield lambda *arguments, **options: sockets.enter_context(udp_socket(*arguments, **options))


def arrives(sender, receiver, address, size=10, port=None):
    """Where the receiver saw a datagram come from, or None."""
    sender.sendto(bytes(size), (address, port or receiver.getsockname()[1]))
    receiver.settimeout(0.15)
    with contextlib.suppress(TimeoutError):
        return receiver.recvfrom(65536)[1][:2]
    return None


@both_families
def test_traffic_crosses_routers_and_joined_switches(net, udp, family):
    a, router, b = net.host("a"), net.router("router"), net.host("b")
    near, far = net.switch("near"), net.switch("far")
    net.cable(a, router, addresses(1, 2), addresses(1, 1))
    net.cable(router, near, addresses(2, 1))
    trunk = net.cable(near, far)
    net.cable(b, far, addresses(2, 2))
    a.ip("route add default via 10.0.1.1", "route add default via fd00:1::1")
    ends = udp(a, family), udp(b, family), getattr(b, family)
    assert arrives(*ends)
    with trunk.inbound.black_hole():
        assert arrives(*ends)
    with trunk.outbound.black_hole() as hole:
        assert not arrives(*ends) and hole.packets


def test_a_cable_is_cut_one_way_or_unplugged_at_both_ends(net, udp):
    a, b, (cable,) = rails(net, 1)
    here, there = udp(a), udp(b)
    assert arrives(here, there, b.ipv4)
    with cable.outbound.black_hole() as hole:
        assert not arrives(here, there, b.ipv4) and arrives(there, here, a.ipv4)
    assert hole.packets == 1
    with cable.unplug():
        eventually(lambda: not any(nic.is_up for nic in cable.nics))
        assert ",UP" in a.ip("link show eth0")
    assert arrives(here, there, b.ipv4)


def test_a_frame_too_long_for_the_far_end_vanishes(net, udp):
    a, b = net.host("a"), net.host("b")
    net.cable(a, b, "10.0.0.1/24", "10.0.0.2/24", mtu=(9000, 1500))
    assert arrives(udp(a), udp(b), b.ipv4, 1400) and not arrives(udp(a), udp(b), b.ipv4, 2000)


def test_a_removed_cable_frees_its_names(net, udp):
    a, b, (cable,) = rails(net, 1)
    cable.remove()
    assert a.nics == () and "eth0" not in a.ip("link")
    net.cable(a, b, addresses(4, 1), addresses(4, 2))
    assert a.nics[0].interface == "eth0" and arrives(udp(a), udp(b), b.ipv4)


@both_families
@pytest.mark.parametrize("place", ["host", "router"])
def test_a_firewall_admits_only_replies_and_its_ports(net, udp, family, place):
    a, router, b = routed(net)
    outside, inside, service = udp(a, family), udp(b, family), udp(b, family, 500)
    with (
        b.firewall(udp=[500])
        if place == "host"
        else router.firewall(udp=[7, *range(400, 30000)], on=router.nics[0]) as wall
    ):
        assert arrives(outside, service, getattr(b, family))
        assert not arrives(outside, inside, getattr(b, family))
        assert arrives(inside, outside, getattr(a, family)) and arrives(outside, inside, getattr(b, family))
    assert wall.packets >= 1
    assert arrives(udp(a, family), inside, getattr(b, family))


def test_a_rejecting_firewall_answers(net, udp):
    a, b, _ = rails(net, 1)
    b.firewall(reject=True)
    sender = udp(a)
    sender.connect((b.ipv4, udp(b).getsockname()[1]))
    sender.send(b"x")
    with pytest.raises(ConnectionRefusedError):
        drain(sender, 5)


def test_discard_takes_only_what_matches(net, udp):
    a, router, b = routed(net)
    drops, sender, receiver = router.discard("ip ecn != not-ect"), udp(a), udp(b)
    assert arrives(sender, receiver, b.ipv4)
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 2)
    assert not arrives(sender, receiver, b.ipv4) and drops.packets == 1


@both_families
def test_masquerading_keeps_ports_until_it_rebinds(net, udp, family):
    a, router, b = routed(net)
    nat, outside = router.masquerade(router.nics[1]), getattr(router.nics[1], family)
    inner, outer = udp(a, family, 40000), udp(b, family, 500)
    seen = [arrives(inner, outer, getattr(b, family))]
    assert seen == [(outside, 40000)] == [flow.seen_as for flow in router.conntrack.flows()]
    for _ in range(2):
        nat.rebind()
        assert not arrives(outer, inner, outside, port=seen[-1][1])
        seen.append(arrives(inner, outer, getattr(b, family)))
        assert seen[-1] != seen[-2] and arrives(outer, inner, outside, port=seen[-1][1])


def test_random_ports_a_new_address_and_a_timeout(net, udp):
    a, router, b = routed(net)
    nat, outer = router.masquerade(router.nics[1], random_ports=True), udp(b)
    router.conntrack.set_udp_timeout(1)
    assert [arrives(udp(a, port=port), outer, b.ipv4)[1] for port in (40000, 40001)] != [40000, 40001]
    nat.rebind("10.0.2.99")
    assert arrives(udp(a), outer, b.ipv4)[0] == "10.0.2.99"
    eventually(lambda: not router.conntrack.flows())


@both_families
def test_a_published_port(net, udp, family):
    a, router, b = routed(net)
    router.masquerade(router.nics[0]).publish(8000, getattr(b, family), 500)
    client, server, public = udp(a, family), udp(b, family, 500), getattr(router.nics[0], family)
    assert arrives(client, server, public, port=8000)
    assert arrives(server, client, getattr(a, family)) == (public, 8000)


def test_mistakes_are_named_and_build_nothing(net):
    a, b, _ = rails(net, 1)
    switch = net.switch("switch")
    for mistake, words in [
        (lambda: net.host("a"), "already a host"),
        (lambda: net.cable(a, a), "to itself"),
        (lambda: net.cable(a, b, name=("new", "eth0")), "b already has"),
        (lambda: net.cable(a, b, name="a name"), "15 letters"),
        (lambda: net.cable(a, b, "10.0.0.1"), "prefix length"),
        (lambda: net.cable(a, b, "fd00::1/64", mtu=1000), "1280"),
        (lambda: net.cable(a, switch, (), "10.0.0.1/24"), "no addresses"),
        (lambda: net.cable(switch, a), "host first"),
        (lambda: a.masquerade(b.nics[0]), "not a NIC of a"),
        (lambda: a.firewall(udp=[70000]), "65535"),
        (lambda: a.discard("udp", hook="out"), "a hook is one of"),
    ]:
        with pytest.raises(ValueError, match=words):
            mistake()
    assert len(a.nics) == len(b.nics) == 1
    with pytest.raises(LabError, match="ip failed on a"):
        a.ip("route add default via 10.9.9.9")


def test_closing_ends_the_processes_and_the_topology(net):
    child = net.host("a").popen(["sleep", "100"])
    net.close()
    assert child.returncode == -9
    with pytest.raises(LabError, match="closed"):
        net.host("b")


def test_processes_end_when_the_owner_is_killed(net):
    code = """
import sys
from mrc.lab import Topology
print(Topology().host("a").popen(["sleep", "100"]).pid)
sys.stdin.read()
"""
    with python(net.host("outer"), code) as owner:
        orphan = os.pidfd_open(int(owner.stdout.readline()))
        owner.kill()
    assert has_ended(orphan)
    os.close(orphan)
