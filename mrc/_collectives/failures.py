"""Keeps track of failed work, so that closing can report what the program has not seen."""

import enum
from collections.abc import Hashable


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
