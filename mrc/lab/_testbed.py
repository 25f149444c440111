"""The life of a lab of any shape."""

import contextlib
import errno
from collections.abc import Iterator
from typing import Self

from mrc.lab import _reaper
from mrc.lab._faults import Fault
from mrc.lab._host import Host
from mrc.lab._namespace import LabUnavailable
from mrc.lab._network import Network


@contextlib.contextmanager
def building() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "; raise `ulimit -n`" if error.errno == errno.EMFILE else ""
        raise LabUnavailable(f"the kernel refused to build the lab: {error}{advice}") from error


class Testbed:
    """Owns a network, with the faults in it and the processes on its hosts."""

    hosts: tuple[Host, ...]
    _network: Network

    @property
    def faults(self) -> tuple[Fault, ...]:
        """The faults in force."""
        return tuple(self._network.faults)

    def heal(self) -> None:
        """Heal every fault."""
        for fault in reversed(self.faults):
            fault.heal()

    def close(self) -> None:
        """Kill the processes on the hosts and let go of the namespaces. Closing twice is harmless."""
        with self._network.cleanup as cleanup:
            nodes, self._network.nodes = self._network.nodes, []
            cleanup.callback(_reaper.reap, [node.namespace.fileno() for node in nodes])
            for host in self.hosts:
                cleanup.callback(host._end_children)
            self.heal()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
