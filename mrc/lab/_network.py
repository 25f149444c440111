"""What every fabric is built from: nodes (namespaces), their ports, and veth cables between them."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrc.lab import _reaper, _tc
from mrc.lab._namespace import LabError, LabUnavailable, Namespace
from mrc.lab._netlink import Netlink, link_attributes

if TYPE_CHECKING:
    from mrc.lab._faults import Fault

# A new namespace inherits some of these from the machine.
_COMMON_SETTINGS = {
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv4/ip_forward": 0,
    "ipv6/conf/default/accept_dad": 0,
    "ipv6/conf/default/router_solicitations": 0,
    "ipv6/conf/default/keep_addr_on_down": 1,
}
_TENTATIVE = 0x40


@dataclass(frozen=True)
class Counters:
    """Traffic through an interface since it was made. Bytes include the Ethernet header."""

    rx_bytes: int
    rx_packets: int
    tx_bytes: int
    tx_packets: int


def _wait_until(ready: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 10
    while not ready():
        if time.monotonic() > deadline:
            raise LabError(f"{what} did not come up within 10 s")
        time.sleep(0.001)


class Node:
    """A host or a switch."""

    def __init__(self, network: "Network", name: str) -> None:
        self.network, self.name = network, name
        self.is_watched = False
        self.namespace = Namespace()
        network.cleanup.callback(self.namespace.close)
        with self.namespace.enter():
            self.netlink = Netlink()
        network.cleanup.callback(self.netlink.close)
        network.nodes.append(self)
        self.configure(_COMMON_SETTINGS)

    def configure(self, settings: Mapping[str, int | str], *, optional: bool = False) -> None:
        """Write sysctls, named relative to /proc/sys/net. Kernels may lack the `optional` ones."""
        with self.namespace.enter():
            for name, value in settings.items():
                path = Path("/proc/sys/net", name)
                if not optional or path.exists():
                    path.write_text(str(value))

    def run_tool(self, command: Sequence[str], script: str = "") -> str:
        """Run a program that configures the node, and return what it prints."""
        try:
            with self.namespace.enter():
                done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=120)
        except FileNotFoundError:
            raise LabUnavailable(f"this needs the program {command[0]} on PATH") from None
        if done.returncode:
            raise LabError(f"{command[0]} failed on {self.name}: {done.stderr.strip()}")
        return done.stdout

    def read_table(self, name: str) -> list[list[str]]:
        with self.namespace.enter():
            return [line.split() for line in Path("/proc/thread-self/net", name).read_text().splitlines()]

    def addresses_are_ready(self) -> bool:
        return not any(int(row[4], 16) & _TENTATIVE for row in self.read_table("if_inet6"))

    def add_bridge(self, mtu: int, name: str = "bridge") -> "Port":
        bridge = Port(self, name)
        options = link_attributes(br_mcast_snooping=0)
        self.netlink.add_link(
            bridge.index, "bridge", options, ifname=bridge.name, address=bridge.mac, mtu=mtu
        )
        self.configure({f"bridge/bridge-nf-call-{kind}tables": 0 for kind in ("ip", "ip6")}, optional=True)
        return bridge


class Port:
    """An interface of a node."""

    def __init__(self, node: Node, name: str) -> None:
        self.node, self.name = node, name
        # Unique across the lab: the kernel reports carrier late on a veth whose ends share an index.
        self.index = next(node.network.indexes)
        self.mac = (b"\x02\x00" + self.index.to_bytes(4)).hex(":")
        self.peer = self
        self.ingress, self.egress = Hook(self, _tc.INGRESS), Hook(self, _tc.EGRESS)
        self._setup: list[Callable[[], None]] = []
        self._holds = 0
        self._has_hooks = False

    def keep(self, step: Callable[[], None]) -> None:
        """Do `step` each time the port comes up: going down erases routes and neighbours."""
        self._setup.append(step)

    def keep_neighbour(self, address: str, mac: str) -> None:
        """Fix a neighbour, so that no fault turns into an ARP timeout."""
        self.keep(lambda: self.node.netlink.add_neighbour(self.index, address, mac))

    def keep_route(self, network: str, gateway: str) -> None:
        self.keep(lambda: self.node.netlink.add_route(network, [(self.index, gateway)]))

    def set_up(self) -> None:
        self.node.netlink.set_link(self.index, up=True)

    def configure(self) -> None:
        """Wait for the carrier, if the far end is up, and configure the port."""
        if not self.peer._holds:
            _wait_until(self.is_running, f"{self.node.name}'s {self.name}")
            _wait_until(self.peer.is_running, f"{self.peer.node.name}'s {self.peer.name}")
        for step in self._setup:
            step()

    def hold_down(self) -> None:
        self._holds += 1
        self.node.netlink.set_link(self.index, up=False)

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self.set_up()
            self.configure()
            if not self.peer._holds:
                _wait_until(self.node.addresses_are_ready, f"{self.node.name}'s IPv6 addresses")

    def is_running(self) -> bool:
        return self.node.netlink.is_running(self.index)

    def counters(self) -> Counters:
        row = next(row for row in self.node.read_table("dev") if row[0] == f"{self.name}:")
        return Counters(int(row[1]), int(row[2]), int(row[9]), int(row[10]))

    def add_filter(self, side: int, priority: int, options: dict[str, Any]) -> _tc.Filter:
        if not self._has_hooks:
            _tc.add_hooks(self.node.netlink, self.index)
            self._has_hooks = True
        return _tc.Filter(self.node.netlink, self.index, side, priority, options)


class Hook:
    """One direction of a switch port: the place where faults act. Each fault takes one slot."""

    SLOTS = 64

    def __init__(self, port: Port, side: int) -> None:
        self.port, self.side = port, side
        self.taken: set[int] = set()

    def take_slot(self) -> int:
        for slot in range(1, self.SLOTS + 1):
            if slot not in self.taken:
                self.taken.add(slot)
                return slot
        raise LabError(f"{self.port.node.name}'s {self.port.name} already has {self.SLOTS} faults")

    def stage(self, slot: int) -> int:
        """Orders the slots along the way through a switch. A packet's mark is the last one passed."""
        return slot + (self.SLOTS if self.side == _tc.EGRESS else 0)


class Network:
    """Owns the nodes of one lab, and whatever must be released with them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.faults: list[Fault] = []
        self.cleanup = contextlib.ExitStack()
        self.lock = threading.RLock()
        self.indexes = itertools.count(1000)
        self._waiting: list[Port] = []

    def cable(self, near: Port, far: Port, mtu: int) -> None:
        """Create both ports, joined. They stay down until `start`."""
        near.peer, far.peer = far, near
        peer = link_attributes(
            ifname=far.name, address=far.mac, mtu=mtu, net_ns_fd=far.node.namespace.fileno()
        )
        data = {"attrs": [["VETH_INFO_PEER", {"index": far.index, **peer}]]}
        near.node.netlink.add_link(near.index, "veth", data, ifname=near.name, address=near.mac, mtu=mtu)
        self._waiting += near, far

    def start(self, *others: Port) -> None:
        """Bring up the new cables, and `others`, and return once they carry traffic."""
        ports, self._waiting = [*self._waiting, *others], []
        for port in ports:
            port.set_up()
        for port in ports:
            port.configure()
        for node in {port.node for port in ports}:
            _wait_until(node.addresses_are_ready, f"{node.name}'s IPv6 addresses")

    def watch(self, nodes: Sequence[Node]) -> None:
        """See to it that no process on these nodes outlives this one, even if this one is killed."""
        held = [node.namespace.fileno() for node in nodes]
        owner = os.pidfd_open(os.getpid())
        self.cleanup.callback(os.close, owner)
        reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", _reaper.__file__, *map(str, [owner, *held])],
            pass_fds=[owner, *held],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.cleanup.callback(reaper.wait)
        self.cleanup.callback(reaper.kill)
        for node in nodes:
            node.is_watched = True
