"""The output queues of switch ports."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from mrc.lab import _tc
from mrc.lab._network import Port


@dataclass(frozen=True, kw_only=True)
class Queue:
    """How each shaped port queues. It drops what would exceed `limit` bytes."""

    limit: int = 512_000


@dataclass(frozen=True)
class QueueCounters:
    """Packets that queues dropped, marked with ECN or trimmed."""

    dropped: int = 0
    marked: int = 0
    trimmed: int = 0

    @staticmethod
    def total(parts: Iterable["QueueCounters"]) -> "QueueCounters":
        return QueueCounters(*map(sum, zip(*map(astuple, parts), strict=True)))


class ShapedPort:
    def __init__(self, port: Port, rate: int, queue: Queue) -> None:
        self._port = port
        _tc.add_shaper(port.node.netlink, port.index, rate, queue.limit)

    def counters(self) -> QueueCounters:
        return QueueCounters(_tc.shaper_drops(self._port.node.netlink, self._port.index))
