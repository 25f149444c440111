"""The lab as a whole."""

import contextlib
from collections.abc import Sequence
from typing import Any, Self

from mrc.lab._fabric import Fabric, SingleSwitch, Site
from mrc.lab._faults import Target
from mrc.lab._host import Host
from mrc.lab._network import Network, Node
from mrc.lab._offloads import disable_segmentation
from mrc.lab._queue import Queue
from mrc.lab._settings import Rate, bits_per_second, check_range
from mrc.lab._testbed import Testbed, building

_FRAMING = 24


class Lab(Target, Testbed):
    """Hosts joined by planes, in network namespaces. It is built at once and lasts until `close`.

    The defaults are the reference fabric. `rate` is one rate for all planes or one for each; None leaves a
    plane unshaped. With `offloads`, hosts send super-packets, which faults and counters take for one.
    """

    def __init__(
        self,
        hosts: int = 2,
        planes: int = 4,
        *,
        rate: Rate | Sequence[Rate] = "500M",
        mtu: int = 9000,
        offloads: bool = False,
        fabric: Fabric | None = None,
        queue: Queue | None = None,
    ) -> None:
        check_range("hosts", hosts, 1, 64)
        check_range("planes", planes, 1, 16)
        check_range("mtu", mtu, 1280, 65535)
        given = [rate] * planes if isinstance(rate, str) or not isinstance(rate, Sequence) else rate
        rates = [bits_per_second(each) for each in given]
        if len(rates) != planes:
            raise ValueError(f"{planes} planes need one rate or {planes}, not {len(rates)}")
        queue = queue or Queue()
        if queue._is_managed and (offloads or not any(rates)):
            raise ValueError("ECN and trimming need a rate, and offloads off")
        if queue.limit < mtu + _FRAMING:
            raise ValueError(f"a queue of {queue.limit} bytes cannot hold a packet at MTU {mtu}")
        self.mtu = mtu
        self._network = network = Network()
        with contextlib.ExitStack() as undo, building():
            undo.callback(network.cleanup.close)
            nodes = [Node(network, f"h{number}") for number in range(hosts)]
            sites = [Site(network, n, nodes, rates[n], mtu, queue) for n in range(planes)]
            self.planes = tuple((fabric or SingleSwitch())._build(site) for site in sites)
            self.hosts = tuple(Host(node, [p.nics[n] for p in self.planes]) for n, node in enumerate(nodes))
            for host in () if offloads else self.hosts:
                with host.enter():
                    for nic in host.nics:
                        disable_segmentation(nic.interface)
            network.watch(network.nodes)
            undo.pop_all()
        super().__init__(network, "lab", [hook for plane in self.planes for hook in plane._hooks])

    @classmethod
    def reference(cls, hosts: int = 2, **options: Any) -> Self:
        """Four bridged planes of 500 Mb/s with 512 kB tail-drop queues, MTU 9000, offloads off."""
        return cls(hosts, **options)

    @classmethod
    def unshaped(cls, hosts: int = 2, *, mtu: int = 9000) -> Self:
        """One plane as fast as the machine, offloads on."""
        return cls(hosts, 1, rate=None, mtu=mtu, offloads=True)

    def _parts(self) -> Sequence[Target]:
        return [*self.planes, *self.hosts]
