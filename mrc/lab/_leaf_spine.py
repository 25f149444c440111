"""Two-tier routed planes, over which the kernel's own ECMP spreads flows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mrc.lab._fabric import Fabric, Plane, Site, add_addresses
from mrc.lab._network import Node, Port
from mrc.lab._settings import Rate, bits_per_second, check_range
from mrc.lab._spine import Spine

_ROUTER = {"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1}
# Policy 1 would reuse a socket's hash across veth. These fields are addresses, protocol and ports.
_ECMP = {
    f"{family}/{name}": value
    for family in ("ipv4", "ipv6")
    for name, value in (
        ("fib_multipath_hash_policy", 3),
        ("fib_multipath_hash_fields", 0x37),
        ("conf/all/ignore_routes_with_linkdown", 1),
        ("conf/default/ignore_routes_with_linkdown", 1),
    )
}
_GATEWAY_NUMBER = 254


class _Route(NamedTuple):
    network: str
    gateway: str


def _routes_to_leaf(site: Site, leaf: int) -> list[_Route]:
    """Links between switches have no addresses: the far end of each answers to the same gateways."""
    ipv4, ipv6 = site.addresses(leaf, 0)
    return [_Route(f"{ipv4}/24", "169.254.0.1"), _Route(f"{ipv6}/64", "fe80::1")]


def _route_over(uplinks: Sequence[Port], route: _Route) -> None:
    hops = [(port.index, route.gateway) for port in uplinks]
    uplinks[0].node.netlink.add_route(route.network, hops)


@dataclass(frozen=True)
class LeafSpine(Fabric):
    """Each plane has `leaves` switches with hosts, every one cabled to each of `spines` switches.

    Hosts are dealt to the leaves in equal runs. `uplink_rate` defaults to the plane's rate. One `seed` always
    hashes a flow to the same spine, on Linux 6.11 and later.
    """

    leaves: int = 2
    spines: int = 4
    uplink_rate: Rate = None
    seed: int = 1

    def __post_init__(self) -> None:
        check_range("leaves", self.leaves, 2, 16)
        check_range("spines", self.spines, 1, 16)
        check_range("seed", self.seed, 1, 2**32 - 1)
        bits_per_second(self.uplink_rate)

    def _build(self, site: Site) -> Plane:
        spines = [site.add_switch(f"s{number}") for number in range(self.spines)]
        leaves = [site.add_switch(f"l{number}") for number in range(self.leaves)]
        for switch in *spines, *leaves:
            switch.configure(_ROUTER)
        bridges = [self._attach_hosts(site, leaf, number) for number, leaf in enumerate(leaves)]
        uplinks = [
            [self._cable(site, leaf, number, spine) for spine in spines] for number, leaf in enumerate(leaves)
        ]
        site.network.start(*bridges)
        for number, ports in enumerate(uplinks):
            for other in set(range(self.leaves)) - {number}:
                for route in _routes_to_leaf(site, other):
                    _route_over(ports, route)
        downlinks = [[ports[number].peer for ports in uplinks] for number in range(self.spines)]
        return Plane(site, [Spine(ports) for ports in downlinks])

    def _attach_hosts(self, site: Site, leaf: Node, number: int) -> Port:
        leaf.configure(_ECMP)
        leaf.configure({"ipv4/fib_multipath_hash_seed": self.seed}, optional=True)
        count = len(site.hosts)
        mine = [host for host in range(count) if host * self.leaves // count == number]
        bridge, nics = site.bridge_hosts(leaf, mine, subnet=number)
        gateways = site.addresses(number, _GATEWAY_NUMBER)
        add_addresses(bridge, *gateways)
        ipv4, ipv6 = site.addresses(0, 0)
        for nic in nics:
            for network, gateway in zip((f"{ipv4}/16", f"{ipv6}/32"), gateways, strict=True):
                nic._port.keep_neighbour(gateway, bridge.mac)
                nic._port.keep_route(network, gateway)
            bridge.keep_neighbour(nic.ipv4, nic._port.mac)
            bridge.keep_neighbour(nic.ipv6, nic._port.mac)
        return bridge

    def _cable(self, site: Site, leaf: Node, number: int, spine: Node) -> Port:
        uplink, downlink = Port(leaf, spine.name.partition("/")[2]), Port(spine, f"l{number}")
        site.network.cable(uplink, downlink, site.mtu)
        for port in uplink, downlink:
            site.shape(port, bits_per_second(self.uplink_rate) or site.rate)
        for route in _routes_to_leaf(site, number):
            uplink.keep_neighbour(route.gateway, downlink.mac)
            downlink.keep_neighbour(route.gateway, uplink.mac)
            downlink.keep_route(*route)
        return uplink
