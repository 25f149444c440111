"""Routing as it is found."""

import pytest

from tests.lab.traffic import both_families
from tests.reach.link import device_bytes
from tests.reach.setups import PORT
from tests.reach.shapes import addresses, at, default_route, routed


@both_families
@pytest.mark.parametrize("two_nics", ["a", "b"])
def test_a_second_nic_that_has_no_default_route(net, link, family, two_nics):
    """What arrives on it is answered by the first."""
    a, router, b = routed(net)
    host = a if two_nics == "a" else b
    second = net.cable(host, router, addresses(3, 2), addresses(3, 1)).nics[0]
    host.sysctl({"ipv4/conf/all/rp_filter": 2})
    if host is a:  # Its connections come from the second address.
        gateway = getattr(router.nics[0], family)
        a.ip(f"route replace default via {gateway} src {getattr(second, family)}")
    link(a, b, at(second if host is b else b, family)).exchange()


class RoutedToHost:
    """Each host has one address, on lo, and two uplinks with only link-local addresses."""

    def __init__(self, net, family):
        self.router, self.hosts = net.router("router"), [net.host("a"), net.host("b")]
        self.own = [("10.200.0.{}" if family == "ipv4" else "fd00:200::{}").format(n) for n in (1, 2)]
        self.uplinks = [
            [net.cable(h, self.router, "fe80::2/64", "fe80::1/64") for _ in "01"] for h in self.hosts
        ]
        for machine in self.router, *self.hosts:
            machine.sysctl(
                {f"{family}/fib_multipath_hash_{k}": v for k, v in (("policy", 3), ("fields", 0x37))}
            )
        for side, host in enumerate(self.hosts):
            host.ip(f"address add {self.own[side]} dev lo" + " nodad" * (family == "ipv6"))
            self.announce(side, self.uplinks[side])

    def announce(self, side, cables):
        def hops(end, gateway):
            return " ".join(
                f"nexthop via inet6 {gateway} dev {cable.nics[end].interface}" for cable in cables
            )

        own = self.own[side]
        self.hosts[side].ip(
            f"route replace {'::/0' if ':' in own else '0.0.0.0/0'} src {own} {hops(0, 'fe80::1')}"
        )
        self.router.ip(f"route replace {own} {hops(1, 'fe80::2')}")


@both_families
@pytest.mark.parametrize("failure", ["withdrawn", "silent"])
@pytest.mark.parametrize(("side", "uplink"), [(0, 0), (0, 1), (1, 0), (1, 1)], ids=["a0", "a1", "b0", "b1"])
def test_an_address_on_lo_uses_both_uplinks_and_either_may_fail(net, link, family, failure, side, uplink):
    fabric = RoutedToHost(net, family)
    pair = link(*fabric.hosts, (fabric.own[1], PORT))
    wanted = {(host, device, "outbound") for host in "ab" for device in ("eth0", "eth1")}
    assert not wanted - pair.exchange_until(wanted.issubset)
    cables = fabric.uplinks[side]
    if failure == "silent":
        pair.assert_survives(cables[uplink].black_hole())
    else:
        cables[uplink].nics[0].down()
        fabric.announce(side, [cables[1 - uplink]])
        pair.exchange()


@both_families
@pytest.mark.parametrize("lost", [0, 1])
def test_nics_in_one_subnet_each_send_what_the_statistics_say_and_either_may_fail(net, link, family, lost):
    switch, a, b = net.switch("switch"), net.host("a"), net.host("b")
    for first, host in (10, a), (20, b):
        host.sysctl({"ipv4/conf/all/arp_ignore": 1, "ipv4/conf/all/arp_announce": 2})
        for number in 0, 1:  # with metrics, as NetworkManager gives them
            net.cable(host, switch)
            address = addresses(0, first + number)[family == "ipv6"] + " nodad" * (family == "ipv6")
            host.ip(f"address add {address} dev eth{number} metric {100 + number}")
    pair = link(a, b, ("10.0.0.20" if family == "ipv4" else "fd00::20", PORT))
    pair.assert_sent_by("eth0", "eth1")
    planes = pair.near.stats().planes
    for device in "eth0", "eth1":
        claimed = sum(plane.bytes_acknowledged for plane in planes if plane.interface == device)
        assert 0 < claimed <= device_bytes(a)[device][1]
    pair.assert_survives(a.nics[lost].black_hole())


@pytest.mark.parametrize("address", ["[fe80::2%eth1]:4971", "fe80::2%eth1", ("fe80::2%eth1", PORT)], ids=str)
def test_the_zone_of_a_link_local_address_picks_the_link(net, link, address):
    a, other, b = net.host("a"), net.host("other"), net.host("b")
    for host in other, b:
        net.cable(a, host, "fe80::1/64", "fe80::2/64")
    link(a, b, address).assert_sent_by("eth1")
    assert other.nics[0].counters().rx_bytes < 20_000


def test_an_endpoints_own_address_works_on_links_that_were_never_configured(net, link):
    a, b = net.host("a"), net.host("b")
    cables = [net.cable(a, b, name=(f"near{n}", f"far{n}")) for n in range(2)]
    pair = link(a, b, lambda server: server.address)
    pair.assert_sent_by("near0", "near1")
    pair.assert_survives(cables[0].black_hole())


@both_families
@pytest.mark.parametrize(
    "marks", [["ecn != not-ect"], ["dscp != 0"], ["ecn != not-ect", "dscp != 0"]], ids=["ecn", "dscp", "both"]
)
@pytest.mark.parametrize("since", ["the start", "later"])
def test_a_router_that_drops_marked_packets(net, link, family, marks, since):
    a, router, b = routed(net)
    matches = [f"{'ip' if family == 'ipv4' else 'ip6'} {mark}" for mark in marks]
    if since == "later":
        pair = link(a, b, at(b, family))
        pair.exchange()
        drops = router.discard(*matches)
    else:
        drops = router.discard(*matches)
        pair = link(a, b, at(b, family))
    pair.assert_survives(drops)


def test_planes_that_only_source_rules_keep_apart(net, link):
    router, a, b = net.router("router"), net.host("a"), net.host("b")
    for subnet, host in enumerate((a, a, b, b), 1):
        nic, gateway = net.cable(host, router, addresses(subnet, 2), addresses(subnet, 1)).nics
        host.sysctl({"ipv4/conf/all/rp_filter": 1})
        host.ip(
            f"route add default via {gateway.ipv4} table {subnet}",
            f"rule add from {nic.ipv4} lookup {subnet}",
        )
        if subnet % 2:
            default_route(host, gateway)
    pair = link(a, b, at(b))
    pair.assert_sent_by("eth0", "eth1")
    pair.assert_survives(b.nics[0].black_hole())
