"""Hosts and their NICs."""

import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from mrc.lab._capture import WHOLE_FRAMES, Capture
from mrc.lab._faults import Fault, PortsDown, Target, TwoWay
from mrc.lab._namespace import mount_own_sysfs, setns
from mrc.lab._network import Counters, Node, Port

Command = Sequence[str | os.PathLike[str]]


class Nic(TwoWay):
    """A host's interface on one plane, with its cable. `interface` is its name on the host."""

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
    """A machine with one NIC per plane. `ipv4` and `ipv6` are its addresses on plane 0."""

    def __init__(self, node: Node, nics: Sequence[Nic]) -> None:
        super().__init__(node.network, node.name, [nic._port.peer for nic in nics])
        self.nics = tuple(nics)
        self.ipv4, self.ipv6 = nics[0].ipv4, nics[0].ipv6
        self._node = node
        self._children: list[subprocess.Popen[Any]] = []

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

    def _parts(self) -> Sequence[Target]:
        return [*super()._parts(), *self.nics]

    def _end_children(self) -> None:
        for child in self._children:
            child.kill()
            child.wait()
