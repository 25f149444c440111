"""Timeouts as callers give them, and waits in slices short enough for Ctrl-C."""

import math
import numbers
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import TypeAlias

Timeout: TypeAlias = float | timedelta | None

# A signal that reaches another thread does not interrupt a wait, so Python has to look up this often.
SLICE_NS = 50_000_000
_LONGEST = 1e9


def seconds(timeout: Timeout) -> float:
    """None is for ever, and a time already past means not to wait."""
    if timeout is None:
        return math.inf
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    if type(timeout) is not float and type(timeout) is not int and not isinstance(timeout, numbers.Real):
        raise TypeError(f"a timeout is seconds, a timedelta or None, not {type(timeout).__name__}")
    if timeout != timeout:
        raise ValueError("a timeout cannot be NaN")
    return float(timeout) if timeout > 0 else 0.0


def nanoseconds(duration: float) -> int:
    return int(min(duration, _LONGEST) * 1e9)


def slices(duration: float, longest_ns: int = SLICE_NS) -> Iterator[int]:
    """Nanoseconds to wait, at least once, until `duration` has passed."""
    deadline = time.monotonic() + duration
    while True:
        yield min(nanoseconds(duration), longest_ns)
        duration = deadline - time.monotonic()
        if duration <= 0:
            return
