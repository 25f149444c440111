"""Hosts and their NICs."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from mrc.lab._capture import WHOLE_FRAMES, Capture
from mrc.lab._conntrack import Conntrack
from mrc.lab._faults import Fault, PortsDown, Target, TwoWay
from mrc.lab._namespace import mount_own_sysfs, setns
from mrc.lab._netfilter import Filter, Nat, discard_rules, firewall_rules
from mrc.lab._network import Counters, Node, Port

Command = Sequence[str | os.PathLike[str]]


class Nic(TwoWay):
    """A host's interface with its cable. `interface` is its name on the host."""

    def __init__(self, port: Port, ipv4: str, ipv6: str) -> None:
        super().__init__(port.node.network, f"{port.node.name}/{port.name}", [port.peer])
        self.interface, self.ipv4, self.ipv6 = port.name, ipv4, ipv6
        self._port = port

    @property
    def is_up(self) -> bool:
        """Whether it is up and has a carrier."""
        return self._port.is_running()

    def counters(self) -> Counters:
        return self._port.counters()

    def down(self) -> Fault:
        """Set the interface down, as an operator would. It keeps its addresses."""
        return self._lasting("down", PortsDown([self._port]))

    def capture(self, path: str | os.PathLike[str], *, snaplen: int = WHOLE_FRAMES) -> Capture:
        return Capture(self._port.node, [self._port.index], path, snaplen)


class Host(TwoWay):
    """A machine. `ipv4` and `ipv6` are the first addresses that its NICs were given, or empty."""

    def __init__(self, node: Node, nics: Sequence[Nic]) -> None:
        self.conntrack = Conntrack(node)
        self._node = node
        self._children: list[subprocess.Popen[Any]] = []
        self._fit(nics)

    def _fit(self, nics: Sequence[Nic]) -> None:
        super().__init__(self._node.network, self._node.name, [nic._port.peer for nic in nics])
        self.nics = tuple(nics)
        self.ipv4 = next((nic.ipv4 for nic in nics if nic.ipv4), "")
        self.ipv6 = next((nic.ipv6 for nic in nics if nic.ipv6), "")

    def enter(self) -> AbstractContextManager[None]:
        """Move the calling thread to this host for a `with` block.

        Sockets, threads and processes made in the block belong to the host for life.
        """
        return self._node.namespace.enter()

    def popen(self, command: Command, **options: Any) -> subprocess.Popen[Any]:
        """`subprocess.Popen` on this host. The process and its descendants die with the lab."""

        def start() -> subprocess.Popen[Any]:
            setns(self._node.namespace.fileno())
            mount_own_sysfs()
            return subprocess.Popen(command, **options)

        with self._network.lock:
            if not self._node.is_watched:
                with self.enter():  # On another host, that host's watcher could kill this one first.
                    self._network.watch([self._node])
        with ThreadPoolExecutor(1) as disposable:  # A thread cannot undo its mounts.
            child = disposable.submit(start).result()
        with self._network.lock:
            self._children = [other for other in self._children if other.returncode is None] + [child]
        return child

    def run(
        self, command: Command, *, timeout: float | None = 60, check: bool = False, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """`subprocess.run` on this host, except that output is captured, as text, by default."""
        data = options.pop("input", None)
        if data is not None:
            options["stdin"] = subprocess.PIPE
        if options.pop("capture_output", True):
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        with self.popen(command, **{"text": True, **options}) as child:
            try:
                output, errors = child.communicate(data, timeout)
            except BaseException:
                child.kill()
                raise
        result = subprocess.CompletedProcess(command, child.returncode, output, errors)
        if check:
            result.check_returncode()
        return result

    def capture(self, path: str | os.PathLike[str], *, snaplen: int = WHOLE_FRAMES) -> Capture:
        """Record the frames of all its NICs in one pcap file."""
        return Capture(self._node, [nic._port.index for nic in self.nics], path, snaplen)

    def ip(self, *commands: str, ipv6: bool = False) -> str:
        """Run `ip` commands, such as "route add default via 10.0.0.1", and return what they print.

        `ipv6` is `ip -6`, which rules and listings need.
        """
        script = "".join(f"{line}\n" for line in commands)
        return self._node.run_tool(["ip", *["-6"] * ipv6, "-batch", "-"], script)

    def nft(self, script: str) -> None:
        """Load nftables rules."""
        self._node.run_tool(["nft", "-f", "-"], script)

    def sysctl(self, settings: Mapping[str, int | str]) -> None:
        """Write settings named by their paths under /proc/sys/net, such as "ipv4/conf/all/rp_filter"."""
        self._node.configure(settings)

    def firewall(
        self,
        *,
        udp: Iterable[int] = (),
        tcp: Iterable[int] = (),
        on: Nic | None = None,
        reject: bool = False,
    ) -> Filter:
        """A stateful firewall. Of what arrives, on any NIC or `on` one, only replies and these ports pass.

        The rest is dropped, or with `reject` answered by ICMP "port unreachable".
        """
        interface = None if on is None else self._own(on).interface
        return Filter(self._node, firewall_rules(udp, tcp, interface, reject))

    def discard(self, *matches: str, hook: str = "forward") -> Filter:
        """Drop the packets that fit any nftables match, such as "ip ecn != not-ect", at a netfilter hook."""
        return Filter(self._node, discard_rules(matches, hook))

    def masquerade(self, outside: Nic, *, random_ports: bool = False) -> Nat:
        """Give whatever leaves by `outside` that NIC's address. Ports are kept where they can be."""
        return Nat(self._node, self._own(outside).interface, random_ports)

    def _own(self, nic: Nic) -> Nic:
        if nic not in self.nics:
            raise ValueError(f"{nic!r} is not a NIC of {self.name}")
        return nic

    def _parts(self) -> Sequence[Target]:
        return [*super()._parts(), *self.nics]

    def _end_children(self) -> None:
        for child in self._children:
            child.kill()
            child.wait()
