"""What a closing group needs: whether work still moves, and what failed unnoticed."""

import enum
import math
import time
from collections.abc import Hashable, Iterable

from mrc import Connection

_SAMPLE_SECONDS = 0.25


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


class Reported(enum.IntEnum):
    NO = 0
    MAYBE = 1  # it went to a future, and there is no knowing whether anybody looked
    YES = 2


class Failure:
    """One cause of failed work, and whether the program has been told of it."""

    def __init__(self, error: Exception) -> None:
        self.error = error
        self.reported = Reported.NO


class FailureLog:
    """One for the group, and at most two for each peer's messages."""

    def __init__(self) -> None:
        self._by_cause: dict[Hashable, Failure] = {}

    def record(self, cause: Hashable, error: Exception, *, persistent: bool = True) -> Failure:
        """A program that knows of a persistent cause can tell what else has failed by it."""
        failure = self._by_cause.setdefault(cause, Failure(error))
        if not persistent and failure.reported == Reported.YES:
            failure = self._by_cause[cause] = Failure(error)
        return failure

    def take(self, up_to: Reported) -> list[Exception]:
        """Those reported no better than `up_to`, which the caller must now report."""
        failures = [failure for failure in list(self._by_cause.values()) if failure.reported <= up_to]
        for failure in failures:
            failure.reported = Reported.YES
        return [failure.error for failure in failures]


def is_failure(error: BaseException | None) -> bool:
    """Whether a block or a process that ends with this has gone wrong."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)
