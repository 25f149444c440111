"""Works out which pairs of interfaces are meant to be planes, and measures each."""

import time
from dataclasses import dataclass, field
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
# Seconds to wait after each try. The long ones outlast a lost ARP answer, and are for chosen pairs only.
_SHORT_WAITS, _LONG_WAITS = (0.005, 0.02, 0.05), (0.05, 0.1, 0.2, 0.4, 0.4)
_SIZES_PER_ROUND = 12
_COPIES = 4  # so that loss does not pass for a filter
# Size, count and gap: few enough bits for any link, and then few enough packets for any policer.
_STREAM, _TRICKLE = (256, 400, 0.0005), (256, 80, 0.01)
_TRAIN_BYTES, _TRAIN_PACKETS = 1 << 20, 256
_TRAIN_TRIES, _QUICK_TRAIN_TRIES = 3, 8
_QUICK_TRAINS_SECONDS = 2.0  # Short trains are the ones that a pause of a host can spoil.
QUEUED_SECONDS = 0.001  # from which a train has found a link's limit
POLICED_SHARE = 0.2  # of a train
LEAST_LOST = 4  # of a stream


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

    @property
    def mtu(self) -> int:
        return self.route.mtu or self.nic.mtu

    def name_of(self, device: int) -> str:
        return next((nic.name for nic in self.end.survey.nics if nic.device == device), f"device {device}")


class Direction(NamedTuple):
    """One direction of a plane. `marked` has what became of each marking that was tried."""

    sender: Side
    receiver: Side
    delivery: Delivery
    marked: dict[int, Delivery]
    stream: Delivery
    trickle: Delivery
    train: Delivery

    def _survives(self, mask: int) -> bool | None:
        if not self.marked:
            return None
        # A congested switch may turn ECT into CE, but nothing else may change.
        return all(
            delivery.passed and delivery.got.tos & mask in (tos & mask, (tos | CE) & mask)
            for tos, delivery in self.marked.items()
            if tos & mask
        )

    @property
    def ecn_survives(self) -> bool | None:
        return self._survives(CE)

    @property
    def dscp_survives(self) -> bool | None:
        return self._survives(0xFF ^ CE)

    @property
    def translated(self) -> bool:
        got, nic = self.delivery.got, self.sender.nic
        # Held to a device, IPv6 picks its own source address there.
        is_free = nic.ip.version == 6 and self.sender.route.device != nic.device
        return self.delivery.passed and (
            got.source_port != self.sender.end.port or (got.source != nic.address and not is_free)
        )

    @property
    def strays_to(self) -> int:
        """The device by which it arrives, if that is not the receiver's."""
        devices, nic = self.delivery.got.devices, self.receiver.nic
        within_host = nic.hosted or nic.ip.is_loopback or nic.address == self.sender.nic.address
        return devices[0] if devices and nic.device not in devices and not within_host else 0

    @property
    def loss(self) -> float | None:
        stream = self.stream
        return (stream.lost + stream.got.damaged) / stream.sent.count if stream.sent.count else None


@dataclass
class Plane:
    """`carries` is the largest IP packet that passes both ways. `in_use` says whether mrc got it to work."""

    client: Side
    server: Side
    result: ProbeResult = field(default_factory=ProbeResult)
    marked: dict[int, ProbeResult] = field(default_factory=dict)
    stream: ProbeResult = field(default_factory=ProbeResult)
    trickle: ProbeResult = field(default_factory=ProbeResult)
    train: ProbeResult = field(default_factory=ProbeResult)
    kept_up: tuple[float, float] = (0.0, 0.0)  # the best mean rate of any train, out and back
    carries: int | None = None
    in_use: bool = False
    is_expected: bool = True  # False if it counts only should it work

    def probe(self, size: int = SMALL, count: int = 1, gap: float = 0.0, tos: int = 0) -> Probe:
        return Probe(self.client.index, self.server.index, size, tos, count, gap)

    @property
    def mtu(self) -> int:
        return max(min(self.client.mtu, self.server.mtu, LARGEST), SMALL)

    @property
    def directions(self) -> tuple[Direction, Direction]:
        def one(sender: Side, receiver: Side, way: str) -> Direction:
            first, *loads = (getattr(r, way) for r in (self.result, self.stream, self.trickle, self.train))
            marked = {tos: getattr(result, way) for tos, result in self.marked.items()}
            return Direction(sender, receiver, first, marked, *loads)

        return one(self.client, self.server, "out"), one(self.server, self.client, "back")

    @property
    def adjacent(self) -> bool:
        near, far = self.client.nic.ip, self.server.nic.ip
        return far.ip in near.network or near.ip in far.network

    @property
    def passes(self) -> int:
        """In how many directions. Link-local addresses may repeat, so they count only on their own link."""
        if self.client.nic.is_link_local and any(way.strays_to for way in self.directions):
            return 0
        return self.result.out.passed + self.result.back.passed


@dataclass
class Examination:
    """`links` has the pairs of devices, the client's first, between which a broadcast got through."""

    planes: list[Plane]
    links: set[tuple[int, int]] = field(default_factory=set)
    filtered_links: set[tuple[int, int]] = field(default_factory=set)  # but not to the server's socket
    proven: set[tuple[bool, int]] = field(
        default_factory=set
    )  # devices that work with somebody, by on_server


def _port(side: Side) -> object:
    """What no two planes should share. Loopback's addresses count as separate interfaces."""
    return side.nic.address if side.nic.ip.is_loopback else side.nic.device


def _taken(plane: Plane, others: list[Plane]) -> tuple[bool, bool]:
    return (
        any(_port(plane.client) == _port(other.client) for other in others),
        any(_port(plane.server) == _port(other.server) for other in others),
    )


def _rank(side: Side) -> int:
    """Its place among the interfaces of its subnet: the second here goes with the second there."""
    earlier = [Side(side.end, index, 0) for index in range(side.index)]
    return len(
        {_port(each) for each in earlier if each.nic.ip.network == side.nic.ip.network} - {_port(side)}
    )


def _candidates(session: Session) -> list[Plane]:
    """Pairs that share a subnet or have routes to each other, likeliest first."""
    client, server = session.client, session.server
    shared = {nic.address for nic in client.survey.nics} & {nic.address for nic in server.survey.nics}
    ranked = []
    for i, ours in enumerate(client.survey.nics):
        for j, theirs in enumerate(server.survey.nics):
            plane = Plane(Side(client, i, j), Side(server, j, i))
            gateways = plane.client.route.gateway, plane.server.route.gateway
            dialled = (ours.address, theirs.address) == (client.address, server.address)
            is_visible = not session.server_is_hidden or theirs.address == server.address
            connected = plane.adjacent or (all(gateways) and is_visible) or "specific" in gateways
            # An address that both hosts have, as Docker's 172.17.0.1, cannot lead to the other one.
            distinct = (
                ours.ip.is_loopback or ours.is_link_local or not shared & {ours.address, theirs.address}
            )
            if dialled or (ours.family == theirs.family and connected and distinct):
                plane.is_expected = not ours.is_link_local
                distance = abs(_rank(plane.client) - _rank(plane.server)) if plane.adjacent else abs(i - j)
                order = (
                    ours.is_link_local,
                    not dialled,
                    not plane.adjacent,
                    -gateways.count("specific"),
                    distance,
                )
                ranked.append((order, plane))
    planes = [plane for _, plane in sorted(ranked, key=lambda entry: entry[0])]
    # As in mrc itself, the other IP version is for interfaces that cannot use the dialled one.
    usual = [p for p in planes if p.is_expected and (":" in p.client.nic.address) == (":" in client.address)]
    return (usual + [plane for plane in planes if not all(_taken(plane, usual))])[:MAX_ROUND]


def _choose(candidates: list[Plane]) -> list[Plane]:
    """Give each interface one partner, a working one if it can; then share partners among those left over."""
    chosen: list[Plane] = []
    eligible = [plane for plane in candidates if plane.is_expected or plane.passes]
    # Two interfaces in a subnet of their own belong together, however well either gets on with others.
    ordered = sorted(eligible, key=lambda plane: (not plane.adjacent, -plane.passes))
    for sharing in False, True:
        for plane in ordered:
            taken = _taken(plane, chosen)
            is_routed = bool(plane.client.route.gateway and plane.server.route.gateway)
            if not any(taken) or (
                sharing and not all(taken) and (plane.passes == 2 or plane.adjacent or is_routed)
            ):
                chosen.append(plane)
    return sorted(chosen, key=lambda plane: (plane.client.index, plane.server.index))


def _find_links(session: Session, found: Examination) -> None:
    ends = session.client.survey.nics, session.server.survey.nics
    probes = [Probe(n, n, broadcast=True) for n in range(max(map(len, ends)))]
    session.probe(probes, _SHORT_WAITS[:2], watch=True)
    for probe in probes:
        out, back = session.results[probe].out.got, session.results[probe].back.got
        for nic in ends[0][probe.client : probe.client + 1]:
            found.links |= {(nic.device, device) for device in out.devices + out.sniffed}
            if nic.ip.version == 6:  # IPv4's may have met rp_filter.
                found.filtered_links |= {(nic.device, d) for d in out.sniffed if d not in out.devices}
        for nic in ends[1][probe.server : probe.server + 1]:
            found.links |= {(device, nic.device) for device in back.devices + back.sniffed}


def _pair_up(session: Session) -> Examination:
    candidates = _candidates(session)
    session.probe([plane.probe() for plane in candidates], _SHORT_WAITS)
    for plane in candidates:
        plane.result = session.results[plane.probe()]
    found = Examination(_choose(candidates))
    spare = [
        {nic.device for nic in end.survey.nics} - {getattr(plane, side).nic.device for plane in found.planes}
        for end, side in ((session.client, "client"), (session.server, "server"))
    ]
    strays = any(way.strays_to for plane in found.planes for way in plane.directions)
    if all(spare) or strays or not all(plane.result.passed for plane in found.planes):
        _find_links(session, found)
        for plane in candidates:
            plane.is_expected |= (plane.client.nic.device, plane.server.nic.device) in found.links
        session.probe([plane.probe() for plane in _choose(candidates)], _LONG_WAITS, watch=True)
        found.planes = _choose(candidates)
    for plane in candidates:
        if plane.passes == 2 and not any(way.strays_to for way in plane.directions):
            found.proven |= {(False, plane.client.nic.device), (True, plane.server.nic.device)}
    return found


def _search_sizes(session: Session, planes: list[Plane]) -> None:
    """Narrow down, for planes that do not carry their MTU, the largest size that passes."""
    bounds = [(plane, SMALL, plane.mtu) for plane in planes]  # passes, fails
    while bounds:
        trials = [
            [plane.probe(size, 2) for size in range(low + 1, high, -(-(high - low) // _SIZES_PER_ROUND))]
            for plane, low, high in bounds
        ]
        session.probe([probe for probes in trials for probe in probes], _SHORT_WAITS)
        narrowed = []
        for (plane, low, high), probes in zip(bounds, trials, strict=True):
            plane.carries = low = max([low, *(p.size for p in probes if session.results[p].passed)])
            high = min([high, *(probe.size for probe in probes if probe.size > low)])
            if high - low > 1:
                narrowed.append((plane, low, high))
        bounds = narrowed


def _try_marks_and_sizes(session: Session, planes: list[Plane]) -> None:
    markings = DSCP << 2, ECT0, CE
    probes = [plane.probe(count=_COPIES, tos=tos) for plane in planes for tos in markings]
    session.probe(probes + [plane.probe(plane.mtu, _COPIES) for plane in planes], (*_SHORT_WAITS, 0.1, 0.2))
    for plane in planes:
        plane.marked = {tos: session.results[plane.probe(count=_COPIES, tos=tos)] for tos in markings}
        plane.carries = plane.mtu if session.results[plane.probe(plane.mtu, _COPIES)].passed else None
    _search_sizes(session, [plane for plane in planes if plane.carries is None])


def _count_losses(session: Session, planes: list[Plane]) -> None:
    session.count([plane.probe(*_STREAM) for plane in planes], 0.05)
    for plane in planes:
        plane.stream = session.results[plane.probe(*_STREAM)]
    lossy = [plane for plane in planes if any(way.stream.lost >= LEAST_LOST for way in plane.directions)]
    session.count([plane.probe(*_TRICKLE) for plane in lossy], 0.05)
    for plane in lossy:
        plane.trickle = session.results[plane.probe(*_TRICKLE)]


def _merit(train: Delivery) -> tuple[bool, float]:
    return train.lost <= POLICED_SHARE * train.sent.count, train.got.rate


def _send_trains(session: Session, planes: list[Plane]) -> None:
    """One plane at a time, as they may share a link. A poor result may be a busy host's: the best counts."""
    doubtful, enough_at = planes, time.monotonic() + _QUICK_TRAINS_SECONDS
    for attempt in range(_QUICK_TRAIN_TRIES):
        if attempt >= _TRAIN_TRIES and time.monotonic() > enough_at:
            return
        for plane in doubtful:
            size = plane.carries or SMALL
            session.count(
                [probe := plane.probe(size, min(_TRAIN_BYTES // size, _TRAIN_PACKETS) - attempt)], 0.05
            )
            new, old = session.results[probe], plane.train if attempt else session.results[probe]
            out, back = plane.kept_up
            plane.kept_up = max(out, new.out.got.mean_rate), max(back, new.back.got.mean_rate)
            plane.train = ProbeResult(max(new.out, old.out, key=_merit), max(new.back, old.back, key=_merit))
        best = max((way.train.got.rate for plane in planes for way in plane.directions), default=0)
        doubtful = [p for p in planes if any(_merit(way.train) < (True, best / 2) for way in p.directions)]
        # A rival that the sender held back may be hiding a slow plane.
        doubtful = (
            planes
            if any(way.train.got.queued > QUEUED_SECONDS for p in doubtful for way in p.directions)
            else doubtful
        )


def examine(session: Session) -> Examination:
    found = _pair_up(session)
    working = [plane for plane in found.planes if plane.result.passed]
    _count_losses(session, working)
    _try_marks_and_sizes(session, working)
    _send_trains(session, working)
    return found
