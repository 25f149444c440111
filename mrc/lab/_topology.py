"""Networks of any shape, built piece by piece.

Every NIC is a veth whose other end lies in one hidden namespace, the wiring. A switch is a bridge there, and
so is a cable between two hosts. Faults thus act outside the hosts, and a NIC can lose only its carrier.
"""

import ipaddress
import itertools
import re
from collections.abc import Sequence

from mrc.lab._faults import TwoWay
from mrc.lab._host import Host, Nic
from mrc.lab._network import Network, Node, Port
from mrc.lab._offloads import disable_segmentation
from mrc.lab._settings import check_range
from mrc.lab._testbed import Testbed, building

_ANY_MTU = 65535
_INTERFACE = re.compile(r"[\w-][\w.-]{0,14}", re.ASCII)

Addresses = str | Sequence[str]
_Address = ipaddress.IPv4Interface | ipaddress.IPv6Interface


class Switch:
    """A learning Ethernet switch, with no spanning tree."""

    def __init__(self, name: str, bridge: Port) -> None:
        self.name, self._bridge = name, bridge

    def __repr__(self) -> str:
        return f"<Switch {self.name}>"


class Cable(TwoWay):
    """`nics` are its ends on hosts, the near one first. `outbound` leads from the near end to the far."""

    def __init__(self, name: str, ports: Sequence[Port], ends: Sequence[tuple[Host, Nic]]) -> None:
        super().__init__(ports[0].node.network, name, ports[:1])
        self.nics = tuple(nic for _, nic in ends)
        self._switch_ports, self._ends = ports, ends

    def remove(self) -> None:
        """Delete the cable and its NICs, with their addresses and routes. Heal its faults first."""
        for port in self._switch_ports:
            port.node.netlink.remove_link(port.index)
        for host, gone in self._ends:
            host._fit([nic for nic in host.nics if nic is not gone])
        self._switch_ports = self._ends = ()


def _parse(addresses: Addresses) -> list[_Address]:
    given = [addresses] if isinstance(addresses, str) else addresses
    for address in given:
        if "/" not in address:
            raise ValueError(
                f"an address needs its prefix length, as in 10.0.0.1/24, and {address!r} has none"
            )
    return [ipaddress.ip_interface(address) for address in given]


def _interface_name(host: Host, wanted: str | None) -> str:
    taken = {"lo", *(nic.interface for nic in host.nics)}
    if wanted is None:
        return next(name for number in itertools.count() if (name := f"eth{number}") not in taken)
    if not _INTERFACE.fullmatch(wanted):
        raise ValueError(f"an interface's name is up to 15 letters, digits, '_', '-' and '.', not {wanted!r}")
    if wanted in taken:
        raise ValueError(f"{host.name} already has an interface {wanted}")
    return wanted


class Topology(Testbed):
    """Hosts, routers and switches, cabled as you like. Each piece works at once, and lasts until `close`."""

    def __init__(self) -> None:
        self.hosts = ()
        self._network = Network()
        with building():
            self._wiring = Node(self._network, "wiring")
            self._wiring.configure({"ipv6/conf/default/disable_ipv6": 1})

    def host(self, name: str) -> Host:
        """A host that has only loopback."""
        self._wiring.namespace.fileno()  # Raises if the lab is closed.
        if any(host.name == name for host in self.hosts):
            raise ValueError(f"there is already a host named {name!r}")
        with building():
            host = Host(Node(self._network, name), [])
        self.hosts += (host,)
        return host

    def router(self, name: str) -> Host:
        """A host that forwards IPv4 and IPv6."""
        router = self.host(name)
        router.sysctl({"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
        return router

    def switch(self, name: str) -> Switch:
        with building():
            bridge = self._wiring.add_bridge(_ANY_MTU, self._wiring_name())
            bridge.set_up()
        return Switch(name, bridge)

    def cable(
        self,
        near: Host | Switch,
        far: Host | Switch,
        near_addresses: Addresses = (),
        far_addresses: Addresses = (),
        *,
        name: str | tuple[str, str] | None = None,
        mtu: int | tuple[int, int] = 1500,
    ) -> Cable:
        """Join two pieces. A host gets a new NIC, with the addresses given for its end.

        `name` and `mtu` are those of the NICs: one for both ends, or a pair. Names default to eth0, eth1...
        """
        names = name if isinstance(name, tuple) else (name, name)
        mtus = mtu if isinstance(mtu, tuple) else (mtu, mtu)
        if near is far:
            raise ValueError(f"a cable cannot join {near.name} to itself")
        if isinstance(near, Switch) and isinstance(far, Host):
            raise ValueError(f"give the host first, then the switch: cable({far.name}, {near.name})")
        plans = []
        for piece, given, wanted, size in zip(
            (near, far), (near_addresses, far_addresses), names, mtus, strict=True
        ):
            addresses = _parse(given)
            check_range("mtu", size, 1280 if any(each.version == 6 for each in addresses) else 576, _ANY_MTU)
            if isinstance(piece, Host):
                plans.append((piece, _interface_name(piece, wanted), addresses, size))
            elif addresses:
                raise ValueError(f"the switch {piece.name} takes no addresses")
        with building():
            switch = far if isinstance(far, Switch) else self.switch("")
            ends = [(plan[0], self._add_nic(*plan)) for plan in plans]
            ports = (
                [self._add_trunk(near)] if isinstance(near, Switch) else [nic._port.peer for _, nic in ends]
            )
            for port in ports:
                self._wiring.netlink.set_link(port.index, master=switch._bridge.index, mtu=_ANY_MTU)
            self._network.start()
        return Cable(f"{near.name}-{far.name}", ports, ends)

    def _wiring_name(self) -> str:
        return f"w{next(self._network.indexes)}"

    def _add_nic(self, host: Host, name: str, addresses: Sequence[_Address], mtu: int) -> Nic:
        port = Port(host._node, name)
        self._network.cable(port, Port(self._wiring, self._wiring_name()), mtu)
        with host.enter():
            disable_segmentation(name)  # A super-packet would pass any MTU.
        for address in addresses:
            host._node.netlink.add_address(port.index, str(address.ip), address.network.prefixlen)
        ipv4, ipv6 = (next((str(a.ip) for a in addresses if a.version == v), "") for v in (4, 6))
        nic = Nic(port, ipv4, ipv6)
        host._fit([*host.nics, nic])
        return nic

    def _add_trunk(self, switch: Switch) -> Port:
        """Cable a new port of `switch` to another, which is returned."""
        near, far = (Port(self._wiring, self._wiring_name()) for _ in range(2))
        self._network.cable(near, far, _ANY_MTU)
        self._wiring.netlink.set_link(near.index, master=switch._bridge.index)
        return far
