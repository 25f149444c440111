"""Works out which pairs of interfaces are meant to be planes, and measures each."""

from dataclasses import dataclass
from typing import NamedTuple

from mrc._tools.probe_service import (
    LARGEST,
    MAX_ROUND,
    SMALL,
    Delivery,
    End,
    Nic,
    Probe,
    ProbeResult,
    Route,
    Session,
)

DSCP = 48  # what mrc gives its acknowledgements
ECT0, CE = 0b10, 0b11
# Seconds to wait after each try. Only a verdict that counts as a fault needs the long waits.
_LONG_TIMEOUTS = (0.005, 0.02, 0.05, 0.1, 0.2, 0.3, 0.3)
_SHORT_TIMEOUTS = (0.005, 0.01, 0.02, 0.04)
_SIZES_PER_ROUND = 12


@dataclass(frozen=True)
class Side:
    """One end of a plane."""

    end: End
    index: int
    far_index: int

    @property
    def nic(self) -> Nic:
        return self.end.survey.nics[self.index]

    @property
    def route(self) -> Route:
        return self.end.routes[self.index][self.far_index]


class Direction(NamedTuple):
    """One direction of a plane. `marked` has what became of each marking that was tried."""

    sender: Side
    receiver: Side
    delivery: Delivery
    marked: dict[int, Delivery]

    def _survives(self, mask: int) -> bool | None:
        if not self.marked:
            return None
        arrivals = [(tos, delivery.arrival) for tos, delivery in self.marked.items()]
        # A congested switch may turn ECT into CE, but nothing else may change.
        return all(
            got and got.tos & mask in (tos & mask, (tos | CE) & mask) for tos, got in arrivals if tos & mask
        )

    @property
    def ecn_survives(self) -> bool | None:
        return self._survives(CE)

    @property
    def dscp_survives(self) -> bool | None:
        return self._survives(0xFF ^ CE)

    @property
    def translated(self) -> bool:
        got, sender = self.delivery.arrival, self.sender
        return bool(
            got
            and (got.source, got.source_port) != (sender.nic.address, sender.end.source_ports[sender.index])
        )


@dataclass
class Plane:
    """`carries` is the largest IP packet that passes both ways. `in_use` says whether mrc got it to work."""

    client: Side
    server: Side
    result: ProbeResult
    marked: dict[int, ProbeResult]
    carries: int | None = None
    in_use: bool = False

    def probe(self, size: int = SMALL, tos: int = 0) -> Probe:
        return Probe(self.client.index, self.server.index, size, tos)

    @property
    def mtu(self) -> int:
        return max(min(self.client.nic.mtu, self.server.nic.mtu, LARGEST), SMALL)

    @property
    def directions(self) -> tuple[Direction, Direction]:
        out = {tos: result.out for tos, result in self.marked.items()}
        back = {tos: result.back for tos, result in self.marked.items()}
        return (
            Direction(self.client, self.server, self.result.out, out),
            Direction(self.server, self.client, self.result.back, back),
        )

    @property
    def should_work(self) -> bool:
        return self.result.passed

    @property
    def adjacent(self) -> bool:
        near, far = self.client.nic.ip, self.server.nic.ip
        return far.ip in near.network or near.ip in far.network


def _port(side: Side) -> str:
    """What no two planes should share. Loopback's addresses count as separate interfaces."""
    return side.nic.address if side.nic.ip.is_loopback else side.nic.name


def _taken(plane: Plane, others: list[Plane]) -> tuple[bool, bool]:
    return (
        any(_port(plane.client) == _port(other.client) for other in others),
        any(_port(plane.server) == _port(other.server) for other in others),
    )


def _rank(side: Side) -> int:
    """Its place among the interfaces of its subnet: the second here goes with the second there."""
    return sum(nic.ip.network == side.nic.ip.network for nic in side.end.survey.nics[: side.index])


def _candidates(session: Session, near: str) -> list[Plane]:
    """Pairs that share a subnet or have routes to each other, likeliest first."""
    client, server = session.client, session.server
    shared = {nic.address for nic in client.survey.nics} & {nic.address for nic in server.survey.nics}
    ranked = []
    for i, ours in enumerate(client.survey.nics):
        for j, theirs in enumerate(server.survey.nics):
            plane = Plane(Side(client, i, j), Side(server, j, i), ProbeResult(), {})
            gateways = plane.client.route.gateway, plane.server.route.gateway
            dialled = (ours.address, theirs.address) == (near, session.far)
            connected = plane.adjacent or (all(gateways) and not session.translated) or "specific" in gateways
            # An address that both hosts have, as Docker's 172.17.0.1, cannot lead to the other one.
            distinct = ours.ip.is_loopback or not shared & {ours.address, theirs.address}
            if dialled or (ours.family == theirs.family and connected and distinct):
                distance = abs(_rank(plane.client) - _rank(plane.server)) if plane.adjacent else abs(i - j)
                ranked.append(
                    ((not dialled, not plane.adjacent, gateways.count("specific") * -1, distance), plane)
                )
    planes = [plane for _, plane in sorted(ranked, key=lambda entry: entry[0])]
    # As in mrc itself, the other IP version is for interfaces that cannot use the dialled one.
    usual = [plane for plane in planes if (":" in plane.client.nic.address) == (":" in near)]
    return (usual + [plane for plane in planes if not any(_taken(plane, usual))])[:MAX_ROUND]


def _choose(candidates: list[Plane]) -> list[Plane]:
    """Give each interface one partner, a working one if it can; then share partners among those left over."""
    chosen: list[Plane] = []
    ordered = sorted(candidates, key=lambda p: -bool(p.result.out.arrival) - bool(p.result.back.arrival))
    for sharing in False, True:
        for plane in ordered:
            taken = _taken(plane, chosen)
            if not any(taken) or (sharing and not all(taken) and (plane.result.passed or plane.adjacent)):
                chosen.append(plane)
    return sorted(chosen, key=lambda plane: (plane.client.index, plane.server.index))


def _search_sizes(session: Session, planes: list[Plane]) -> None:
    """Narrow down, for planes that do not carry their MTU, the largest size that passes."""
    bounds = [(plane, SMALL, plane.mtu) for plane in planes]  # passes, fails
    while bounds:
        trials = [
            [plane.probe(size) for size in range(low + 1, high, -(-(high - low) // _SIZES_PER_ROUND))]
            for plane, low, high in bounds
        ]
        results = session.probe([probe for probes in trials for probe in probes], _SHORT_TIMEOUTS)
        narrowed = []
        for (plane, low, high), probes in zip(bounds, trials, strict=True):
            plane.carries = low = max([low, *(probe.size for probe in probes if results[probe].passed)])
            high = min([high, *(probe.size for probe in probes if probe.size > low)])
            if high - low > 1:
                narrowed.append((plane, low, high))
        bounds = narrowed


def examine(session: Session) -> list[Plane]:
    candidates = _candidates(session, session.near)
    results = session.probe([plane.probe() for plane in candidates], _LONG_TIMEOUTS)
    for plane in candidates:
        plane.result = results[plane.probe()]
    planes = _choose(candidates)
    working = [plane for plane in planes if plane.result.passed]
    markings = DSCP << 2, ECT0, CE
    probes = [plane.probe(tos=tos) for plane in working for tos in markings]
    results = session.probe(probes + [plane.probe(plane.mtu) for plane in working], _LONG_TIMEOUTS)
    for plane in working:
        plane.marked = {tos: results[plane.probe(tos=tos)] for tos in markings}
        plane.carries = plane.mtu if results[plane.probe(plane.mtu)].passed else None
    _search_sizes(session, [plane for plane in working if plane.carries is None])
    return planes
