"""When to stop waiting: at a fixed time, or once nothing has moved for a while."""

import math
import time
from collections.abc import Iterable

from mrc import Connection
from mrc._transport import Timeout, seconds

POLL_SECONDS = 0.05
_SAMPLE_SECONDS = 0.25


class Deadline:
    def __init__(self, timeout: Timeout) -> None:
        self.timeout = seconds(timeout)
        self._end = time.monotonic() + self.timeout

    def left(self, at_most: float = float("inf")) -> float:
        return min(max(self._end - time.monotonic(), 0.0), at_most)

    def passed(self) -> bool:
        return time.monotonic() >= self._end


class StallTimer:
    """Measures for how long no data has moved on some connections."""

    def __init__(self, connections: Iterable[Connection]) -> None:
        self._connections = list(connections)
        self._moved = -1
        self._since = self._sampled = -math.inf

    def seconds(self) -> float:
        now = time.monotonic()
        if now - self._sampled >= _SAMPLE_SECONDS:
            self._sampled = now
            totals = (connection.stats() for connection in self._connections)
            moved = sum(each.bytes_acknowledged + each.bytes_received for each in totals)
            if moved != self._moved:
                self._moved, self._since = moved, now
        return self._sampled - self._since
