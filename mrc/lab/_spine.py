"""The upper switches of a two-tier plane, and their links."""

from collections.abc import Sequence
from dataclasses import astuple

from mrc.lab._faults import Fault, PortsDown, Target, TwoWay
from mrc.lab._network import Counters, Port
from mrc.lab._settings import checked_seconds


class Link(TwoWay):
    """The cable between a leaf and a spine. `outbound` is from the leaf, and `inbound` towards it."""

    def __init__(self, spine_port: Port) -> None:
        super().__init__(spine_port.node.network, f"{spine_port.node.name}/{spine_port.name}", [spine_port])
        self._port = spine_port

    def counters(self) -> Counters:
        """As the spine counts: `rx` came from the leaf."""
        return self._port.counters()


class Spine(Target):
    """A switch with one link to each leaf."""

    def __init__(self, ports: Sequence[Port]) -> None:
        super().__init__(ports[0].node.network, ports[0].node.name, [port.ingress for port in ports])
        self.links = tuple(Link(port) for port in ports)
        self._ports = ports

    def counters(self) -> Counters:
        """The sum over its links: `rx` reached it, and `tx` was forwarded."""
        return Counters(*map(sum, zip(*(astuple(link.counters()) for link in self.links), strict=True)))

    def unplug(self) -> Fault:
        """Take all its links down. The leaves notice, and hash their flows over the other spines."""
        return self._lasting("unplug", PortsDown(self._ports))

    def reboot(self, seconds: float) -> Fault:
        """Be unplugged for half of `seconds`, then draw traffic but forward none for the rest, then heal."""
        half, silence = checked_seconds(seconds) / 2, self._silence()
        return self._fault(f"reboot {seconds}", (half, [PortsDown(self._ports), silence]), (half, [silence]))

    def _parts(self) -> Sequence[Target]:
        return self.links
