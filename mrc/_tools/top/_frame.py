"""What one screen shows: the difference between two snapshots.

Any local user can pose as an endpoint, so each value is made a bounded number or printable text here.
"""

import itertools
from dataclasses import dataclass

from mrc import Histogram
from mrc._util.records import Record
from mrc._util.text import printable

_LONGEST_TEXT = 120
_LATEST_TIME = 2.0**33
_FAULTS = ("socket_drops", "send_errors", "malformed_packets", "refused_connections")


@dataclass(frozen=True)
class Traffic:
    """Rates are in bits per second. `loss` is a share of the packets sent, if any were."""

    sent: float
    received: float
    loss: float | None
    rtt_p99: float | None


@dataclass(frozen=True)
class Path:
    index: int
    plane: int | None
    state: str
    sent: float
    loss: float | None
    rtt: float


@dataclass(frozen=True)
class Plane:
    interface: str
    local: str
    remote: str
    state: str
    traffic: Traffic
    marked: float | None
    rtt: float
    base_rtt: float
    window: float
    in_flight: float
    payload: int


@dataclass(frozen=True)
class Connection:
    id: int
    peer: str
    traffic: Traffic
    operations: float  # per second
    pending: int
    completion_p50: float | None
    completion_p99: float | None
    bytes_moved: float
    planes: list[Plane]
    paths: list[Path]
    paths_are_recent: bool  # or else their counts are from the connection's start
    shared_memory: bool = False


@dataclass(frozen=True)
class Change:
    serial: int
    time: float
    kind: str
    interface: str
    remote: str
    path: int | None
    detail: str


@dataclass(frozen=True)
class Frame:
    time: float
    traffic: Traffic
    open: int
    connections: list[Connection]
    warnings: list[str]


def _text(value: object) -> str:
    return printable(str(value)[:_LONGEST_TEXT])


def _number(value: float, most: float = 2.0**64) -> float:
    return min(max(0.0, float(value)), most)


def _whole(value: float) -> int:
    return int(_number(value))


class _Growth:
    """How a record's counters grew. With no earlier record, they started from 0."""

    def __init__(self, now: Record, before: Record | None, seconds: float) -> None:
        self.now, self.before, self.seconds = now, before or {}, seconds

    def count(self, field: str) -> float:
        return _number(self.now[field] - self.before.get(field, 0))

    def rate(self, field: str) -> float:
        return self.count(field) / self.seconds

    def share(self, field: str, of: str) -> float | None:
        return min(1.0, self.count(field) / self.count(of)) if self.count(of) else None

    def _buckets(self, field: str) -> list[int]:
        earlier = self.before[field]["counts"] if self.before else itertools.repeat(0)
        return [(new - old) % 2**32 for new, old in zip(self.now[field]["counts"], earlier, strict=False)]

    def rtt(self) -> float:
        """The mean, which flickers less than the smoothed value. That stands in if there was no sample."""
        samples = sum(self._buckets("rtt_histogram"))
        total = self.now["rtt_histogram"]["sum"] - (self.before["rtt_histogram"]["sum"] if self.before else 0)
        return _number(total / samples if samples else self.now["rtt"])

    def quantile(self, field: str, share: float) -> float | None:
        """The upper bound of the bucket that holds it."""
        counts = self._buckets(field)
        wanted = share * sum(counts)
        below = zip(Histogram.bounds, itertools.accumulate(counts), strict=True)
        return next((bound for bound, count in below if count >= wanted > 0), None)

    def traffic(self) -> Traffic:
        return Traffic(
            sent=8 * self.rate("bytes_acknowledged"),
            received=8 * self.rate("bytes_received"),
            loss=self.share("packets_lost", of="packets_sent"),
            rtt_p99=self.quantile("rtt_histogram", 0.99),
        )

    def parts(self, field: str, key: str | None) -> "list[_Growth]":
        """The records in a list, matched with the earlier ones by a field or else by place."""
        earlier = {part[key] if key else place: part for place, part in enumerate(self.before.get(field, ()))}
        return [
            _Growth(part, earlier.get(part[key] if key else place), self.seconds)
            for place, part in enumerate(self.now[field])
        ]


def _path(growth: _Growth) -> Path:
    now = growth.now
    return Path(
        index=_whole(now["index"]),
        plane=None if now["plane"] is None else _whole(now["plane"]),
        state=_text(now["state"]),
        sent=growth.count("sent"),
        loss=growth.share("lost", of="sent"),
        rtt=growth.rtt(),
    )


def _plane(growth: _Growth) -> Plane:
    now = growth.now
    return Plane(
        interface=_text(now["interface"]),
        local=_text(now["local"]),
        remote=_text(now["remote"]),
        state=_text(now["state"]),
        traffic=growth.traffic(),
        marked=growth.share("packets_marked", of="packets_sent"),
        rtt=growth.rtt(),
        base_rtt=_number(now["base_rtt"]),
        window=_number(now["window"]),
        in_flight=_number(now["in_flight"]),
        payload=_whole(now["payload"]),
    )


def _connection(growth: _Growth) -> Connection:
    now = growth.now
    return Connection(
        id=_whole(now["id"]),
        peer=_text(now["peer"]),
        traffic=growth.traffic(),
        operations=growth.rate("operations"),
        pending=_whole(now["pending"]),
        completion_p50=growth.quantile("completion_histogram", 0.5),
        completion_p99=growth.quantile("completion_histogram", 0.99),
        bytes_moved=_number(now["bytes_sent"] + now["bytes_received"]),
        planes=[_plane(plane) for plane in growth.parts("planes", None)],
        paths=[_path(path) for path in growth.parts("paths", "index")],
        paths_are_recent=bool(growth.before.get("paths")),
        shared_memory=now.get("shared_memory") is True,
    )


def _warnings(now: Record, before: Record) -> list[str]:
    faults = _Growth(now["endpoint"], before["endpoint"], 1)
    warnings = [
        f"{name.replace('_', ' ')} +{faults.count(name):.0f}" for name in _FAULTS if faults.count(name)
    ]
    for name, words in ("drained", "drained"), ("denied", "denied EVs"):
        warnings += [_text(f"{words} {','.join(map(str, now[name]))}")] if now[name] else []
    return warnings


def read_frame(now: Record, before: Record) -> Frame:
    seconds = max(1e-6, _number(now["monotonic"] - before["monotonic"]))
    connections = _Growth(now, before, seconds).parts("connections", "id")
    if before["totals"]["open"] > len(before["connections"]):
        for growth in connections:  # One that has just made the list is not new, so its rates are unknown.
            growth.before = growth.before or {**growth.now, "paths": []}
    return Frame(
        time=_number(now["time"], _LATEST_TIME),
        traffic=_Growth(now["totals"], before["totals"], seconds).traffic(),
        open=_whole(now["totals"]["open"]),
        connections=sorted(map(_connection, connections), key=lambda each: (each.peer, each.id)),
        warnings=_warnings(now, before),
    )


def read_change(event: Record) -> Change:
    return Change(
        serial=_whole(event["serial"]),
        time=_number(event["time"], _LATEST_TIME),
        kind=_text(event["kind"]),
        interface=_text(event["interface"]),
        remote=_text(event["remote"]),
        path=None if event["path"] is None else _whole(event["path"]),
        detail=_text(event["detail"]),
    )
