"""The output queues of switch ports."""

import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from mrc.lab import _tc
from mrc.lab._helper import Helper
from mrc.lab._network import Hook, Network, Port
from mrc.lab._packets import new_overflows
from mrc.lab._relay import Detour

_SHARED_COUNTERS = struct.Struct("3Q")
_NEVER = 1 << 40
_SMALLEST_FRAME = 42
_URGENT_ROOM = 256_000


@dataclass(frozen=True, kw_only=True)
class Queue:
    """How each shaped port queues, in bytes of backlog. It drops what would exceed `limit`.

    With `ecn=(low, high)` it marks ECN-capable packets with a chance that rises from 0 at `low` to 1 at
    `high`. From a backlog of `trim` it cuts MRC writes down to their headers.
    """

    limit: int = 512_000
    ecn: tuple[int, int] | None = None
    trim: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= 1 << 30:
            raise ValueError(f"a queue's limit is from 1 byte to 1 GiB, not {self.limit!r}")
        if self.ecn is not None and not 0 <= self.ecn[0] <= self.ecn[1] <= self.limit:
            raise ValueError(f"ecn=(low, high) must rise within the limit of {self.limit}, not {self.ecn!r}")
        if self.trim is not None and not 0 <= self.trim <= self.limit:
            raise ValueError(f"trim must be within the limit of {self.limit}, not {self.trim!r}")

    @property
    def _is_managed(self) -> bool:
        return self.ecn is not None or self.trim is not None


@dataclass(frozen=True)
class QueueCounters:
    """Packets that queues dropped, marked with ECN or trimmed."""

    dropped: int
    marked: int
    trimmed: int


class Queues:
    """The shaped ports of one plane. The kernel holds the packets; queue.c marks and trims on the way in."""

    def __init__(self, network: Network, rates: Mapping[Port, int], queue: Queue) -> None:
        self._ports = list(rates)
        self._detours: list[Detour] = []
        self._overflows = 0
        for port, rate in rates.items():
            _tc.add_shaper(port.node.netlink, port.index, rate, queue.limit)
        if queue._is_managed and rates:
            self._manage(network, rates, queue)

    def _manage(self, network: Network, rates: Mapping[Port, int], queue: Queue) -> None:
        self._shared = os.memfd_create("queue-counters")
        network.cleanup.callback(os.close, self._shared)
        os.ftruncate(self._shared, _SHARED_COUNTERS.size)
        arguments = [self._shared, _tc.BURST, queue.limit, queue.limit + _URGENT_ROOM]
        arguments += [*(queue.ecn or (_NEVER, _NEVER)), _NEVER if queue.trim is None else queue.trim]
        slot = Hook.SLOTS + 1  # After every fault.
        for port, rate in rates.items():
            # The bands count packets, not bytes, so queue.c enforces the limit and they must never fill.
            port.node.netlink.set_link(port.index, txqlen=min(queue.limit // _SMALLEST_FRAME + 8192, 1 << 16))
            _tc.add_priority_bands(port.node.netlink, port.index)
            detour = Detour(port.egress, slot)
            test = _tc.marked_below(port.egress.stage(slot)) + _tc.UNICAST
            port.add_filter(_tc.EGRESS, slot, _tc.divert(test, detour.entrance))
            self._detours.append(detour)
            arguments += detour.tap.fileno(), port.index, rate
        taps = [detour.tap.fileno() for detour in self._detours]
        network.cleanup.callback(Helper("queue", arguments, [self._shared, *taps]).stop)

    def counters(self) -> QueueCounters:
        in_kernel = sum(_tc.shaper_drops(port.node.netlink, port.index) for port in self._ports)
        if not self._detours:
            return QueueCounters(in_kernel, 0, 0)
        dropped, marked, trimmed = _SHARED_COUNTERS.unpack(os.pread(self._shared, _SHARED_COUNTERS.size, 0))
        self._overflows += sum(new_overflows(detour.tap) for detour in self._detours)
        return QueueCounters(in_kernel + dropped + self._overflows, marked, trimmed)
