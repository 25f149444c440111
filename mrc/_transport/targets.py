"""The large buffers that receives are filling, so that other work notices when it is given the same memory.

A large message lands straight in its buffer, which is then the only copy. The table spans the process, as two
connections may be polled into one buffer. It has at most two entries for each buffer of a live receive.
"""

import bisect
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Protocol

from mrc._transport._calls import Pin

_FIRST_PURGE = 64


class Occupant(Protocol):
    def make_way(self, insist: bool) -> bool:
        """Other work wants its buffer. Returns whether it has let go of that."""


class Targets:
    def __init__(self) -> None:
        self.starts: list[int] = []  # sorted, of ranges that do not overlap
        self._entries: list[tuple[int, weakref.ref[Occupant]]] = []  # each range's end, and its receive
        self._purge_at = _FIRST_PURGE
        self._lock = threading.RLock()  # a signal handler may post work

    def clear(self, memory: Sequence[Pin], newcomer: Occupant | None, *, insist: bool = False) -> bool:
        """Asks the other receives in `memory` to make way. Returns whether all have."""
        with self._lock:
            others = {entry() for pin in memory for _, entry in self._entries[self._overlapping(pin)]}
        return all(other.make_way(insist) for other in others if other and other is not newcomer)

    def add(self, memory: Sequence[Pin], occupant: Occupant) -> None:
        """For memory that has been cleared."""
        with self._lock:
            for pin in memory:
                found = self._overlapping(pin)
                self.starts[found] = [pin.address]
                self._entries[found] = [(pin.address + pin.nbytes, weakref.ref(occupant))]
            if len(self.starts) > self._purge_at:
                self._purge()

    def remove(self, memory: Sequence[Pin], occupant: Occupant) -> None:
        with self._lock:
            for pin in reversed(memory):
                index = bisect.bisect_left(self.starts, pin.address)
                if index < len(self.starts) and self._entries[index][1]() is occupant:
                    del self.starts[index], self._entries[index]

    def _overlapping(self, pin: Pin) -> slice:
        start, end = pin.address, pin.address + pin.nbytes
        first = bisect.bisect_right(self.starts, start)
        if first and self._entries[first - 1][0] > start:
            first -= 1
        return slice(first, max(first, bisect.bisect_left(self.starts, end)))

    def _purge(self) -> None:
        """A dropped receive leaves its entry, since its finalizer may run in the middle of any change."""
        live = [index for index, (_, entry) in enumerate(self._entries) if entry() is not None]
        self.starts[:] = [self.starts[index] for index in live]
        self._entries[:] = [self._entries[index] for index in live]
        self._purge_at = max(_FIRST_PURGE, 2 * len(live))

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        del self.starts[:], self._entries[:]


targets = Targets()
os.register_at_fork(after_in_child=targets.after_fork)
