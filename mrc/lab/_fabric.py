"""What a plane is made of. A new kind of fabric subclasses `Fabric`, in a file of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv6Address

from mrc.lab import _tc
from mrc.lab._faults import Target
from mrc.lab._host import Nic
from mrc.lab._network import Network, Node, Port
from mrc.lab._queue import Queue, QueueCounters, Queues
from mrc.lab._spine import Spine

_NIC_QUEUE = 1000 * 1514  # Linux's default, of full Ethernet frames.


@dataclass
class Site:
    """One plane under construction, with the steps that fabrics share."""

    network: Network
    index: int
    hosts: Sequence[Node]
    rate: int | None
    mtu: int
    queue: Queue
    nics: list[Nic] = field(default_factory=list)
    shaped: dict[Port, int] = field(default_factory=dict)

    def add_switch(self, name: str) -> Node:
        return Node(self.network, f"p{self.index}/{name}")

    def addresses(self, subnet: int, number: int) -> tuple[str, str]:
        ipv6 = IPv6Address(f"fd00:{self.index}:{subnet}::{number}")  # Spelled as the kernel spells it.
        return f"10.{self.index}.{subnet}.{number}", str(ipv6)

    def shape(self, port: Port, rate: int | None) -> None:
        """Give a switch port its rate and its output queue."""
        if rate is not None:
            self.shaped[port] = rate

    def attach(self, host: Node, switch: Node, ipv4: str, ipv6: str) -> Nic:
        """Cable the next host's NIC to a shaped port of `switch`."""
        port = Port(host, f"p{self.index}")
        self.network.cable(port, Port(switch, host.name), self.mtu)
        self.shape(port.peer, self.rate)
        # With two hosts, all that one sends meets the other's port, which holds it to the rate already.
        if self.rate is not None and len(self.hosts) > 2:
            _tc.add_shaper(host.netlink, port.index, self.rate, _NIC_QUEUE)
        add_addresses(port, ipv4, ipv6)
        self.nics.append(Nic(port, ipv4, ipv6))
        return self.nics[-1]

    def bridge_hosts(self, switch: Node, numbers: Sequence[int], subnet: int) -> tuple[Port, list[Nic]]:
        """Put some hosts in one subnet, on a bridge that never floods or learns. The bridge is left down."""
        bridge = switch.add_bridge(self.mtu)
        nics = [self.attach(self.hosts[n], switch, *self.addresses(subnet, n + 1)) for n in numbers]
        for nic in nics:
            _join(bridge, nic._port)
            for other in nics:
                if other is not nic:
                    nic._port.keep_neighbour(other.ipv4, other._port.mac)
                    nic._port.keep_neighbour(other.ipv6, other._port.mac)
        return bridge, nics


def add_addresses(port: Port, ipv4: str, ipv6: str) -> None:
    port.node.netlink.add_address(port.index, ipv4, 24)
    port.node.netlink.add_address(port.index, ipv6, 64)


def _join(bridge: Port, host_port: Port) -> None:
    netlink, index = bridge.node.netlink, host_port.peer.index
    netlink.set_link(index, master=bridge.index)
    host_port.peer.keep(lambda: netlink.add_bridge_entry(index, host_port.mac))


class Plane(Target):
    """One independent network that joins all hosts. `rate` is that of each port, in bits per second."""

    def __init__(self, site: Site, spines: Sequence[Spine] = ()) -> None:
        super().__init__(site.network, f"p{site.index}", [nic._port.peer.ingress for nic in site.nics])
        self.rate, self.nics, self.spines = site.rate, tuple(site.nics), tuple(spines)
        self._queues = Queues(site.network, site.shaped, site.queue)

    def queue_counters(self) -> QueueCounters:
        """What its queues have done to packets, summed over all ports."""
        return self._queues.counters()

    def _parts(self) -> Sequence[Target]:
        return self.spines


class Fabric(ABC):
    """The switches between the hosts of a plane."""

    @abstractmethod
    def _build(self, site: Site) -> Plane:
        """Make the switches, `attach` every host in order, and `start` the network."""


@dataclass(frozen=True)
class SingleSwitch(Fabric):
    """Each plane is one bridge and one subnet."""

    def _build(self, site: Site) -> Plane:
        switch = site.add_switch("switch")
        switch.configure({"ipv6/conf/default/disable_ipv6": 1})
        bridge, _ = site.bridge_hosts(switch, range(len(site.hosts)), subnet=0)
        site.network.start(bridge)
        return Plane(site)
