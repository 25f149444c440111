"""A send that the kernel refuses is reported as that."""

import pytest

import mrc
from tests.lab.traffic import both_families
from tests.reach.setups import PORT
from tests.reach.shapes import at, rails, routed


def refusal(host, address):
    with host.enter(), mrc.Endpoint() as endpoint, pytest.raises(mrc.ConnectError) as error:
        endpoint.connect(address, timeout=0.5)
    assert "listens" not in str(error.value)
    return str(error.value).lower()


@both_families
def test_a_local_firewall(net, family):
    a, b, _ = rails(net, 1)
    drops = a.discard(f"udp dport {PORT}", hook="output")
    said = refusal(a, at(b, family))
    assert drops.packets and "firewall" in said and ("this host" in said or "local" in said)


@both_families
@pytest.mark.parametrize("route", [None, "unreachable", "prohibit", "blackhole"])
def test_no_route(net, family, route):
    a, _, b = routed(net)
    a.ip("route del 0.0.0.0/0", "route del ::/0", *[f"route add {route} {getattr(b, family)}"] * bool(route))
    said = refusal(a, at(b, family))
    assert "route" in said or "unreachable" in said


@both_families
def test_a_router_that_has_no_route(net, family):
    a, _, _ = routed(net)
    said = refusal(a, ("10.0.9.9" if family == "ipv4" else "fd00:9::9", PORT))
    assert "route" in said or "unreachable" in said


@pytest.mark.parametrize("cause", ["firewall", "route"])
def test_a_connection_that_is_lost_to_refused_sends_says_so(net, link, cause):
    a, _, b = routed(net)
    pair = link(a, b, at(b), client={"peer_timeout": 1})
    if cause == "firewall":
        a.discard("meta l4proto udp", hook="output")
    else:
        a.ip("route del 0.0.0.0/0", "route del ::/0")
    with pytest.raises(mrc.PeerLost, match=cause):
        pair.near.send(b"lost").wait(10)


def test_a_pulled_cable_is_named(net, link):
    a, b, (cable,) = rails(net, 1)
    pair = link(a, b, at(b), client={"peer_timeout": 2.5})
    cable.unplug()
    with pytest.raises(mrc.PeerLost, match="carrier"):
        pair.near.send(bytes(1000)).wait(10)
    assert "carrier" in refusal(a, at(b))
