"""What carries one stream's messages into the slots of the receiver's target, and its mrc form."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any

from mrc import Connection, RemoteRegion, Transfer
from mrc._tools.control_channel import Failed
from mrc._tools.perf._messages import Plan, PlaneCount
from mrc._tools.perf._pattern import Bytes

_CREDIT_TAG = 1
_NUMBER_MASK = 0xFFFFFFFF


@dataclass(frozen=True)
class Traffic:
    """A link's own counters. `moved` is the stream's bytes that have been placed, packet by packet."""

    moved: int
    packets: int
    retransmits: int
    planes: list[PlaneCount]


class Link(ABC):
    """Messages are numbered from 0, and an empty one ends the stream."""

    def __init__(self, plan: Plan) -> None:
        self._length, self._slots = plan.length, plan.slots

    def offset(self, number: int) -> int:
        return number % self._slots * self._length

    def has_room(self, number: int) -> bool:
        """Whether `post` would not have to wait for the receiver to check an earlier message."""
        return True

    @abstractmethod
    def post(self, number: int, data: Bytes) -> None: ...

    @abstractmethod
    def completions(self, wait: bool) -> int:
        """How many more of the posted messages the receiver has placed."""

    def arrival(self, number: int) -> int:
        """Wait until the next message is in its slot, and return its size."""
        value, nbytes = self._arrival(number)
        if value != number & _NUMBER_MASK or nbytes > self._length:
            raise Failed(f"wrong data: expected message {number}, got {value} with {nbytes} bytes")
        return nbytes

    @abstractmethod
    def _arrival(self, number: int) -> tuple[int, int]: ...

    @abstractmethod
    def release(self, number: int) -> None:
        """The receiver has finished with this message's slot."""

    @abstractmethod
    def traffic(self, sending: bool) -> Traffic: ...

    @abstractmethod
    def abort(self) -> None:
        """End the link, and with it every wait on it."""


class MrcLink(Link):
    """Writes with a notification. When data is checked, credits keep the sender off slots still unread."""

    def __init__(self, plan: Plan, connection: Connection, token: str) -> None:
        super().__init__(plan)
        self._connection = connection
        try:
            self._remote = RemoteRegion.from_token(bytes.fromhex(token)) if token else None
        except ValueError:
            raise Failed(f"{connection.peer} sent a bad region token") from None
        if self._remote and self._remote.nbytes < plan.slots * plan.length:
            raise Failed(f"{connection.peer} offered too small a region")
        self._before = connection.stats()  # what joining the test took
        self._pending: deque[Transfer[Any]] = deque()
        self._tracked = not plan.latency
        self._credit_size = max(plan.slots // 8, 1) if plan.verify and not plan.latency else 0
        self._allowed = plan.slots
        self._credit = self._expect_credit() if self._credit_size and token else None

    def _expect_credit(self) -> Transfer[Any]:
        return self._connection.recv(into=bytearray(1), tag=_CREDIT_TAG)

    def _take_credit(self, credit: Transfer[Any]) -> None:
        credit.wait()
        self._allowed += self._credit_size
        self._credit = self._expect_credit()

    def has_room(self, number: int) -> bool:
        while self._credit and self._credit.done():
            self._take_credit(self._credit)
        return not self._credit or number < self._allowed

    def post(self, number: int, data: Bytes) -> None:
        if self._remote is None:
            raise Failed(f"{self._connection.peer} offered no region")
        while self._credit and number >= self._allowed:
            self._take_credit(self._credit)
        offset, value = self.offset(number), number & _NUMBER_MASK
        transfer = self._connection.write(data, self._remote, offset=offset, notify=value)
        if self._tracked:
            self._pending.append(transfer)

    def completions(self, wait: bool) -> int:
        count = 0
        while self._pending and ((wait and not count) or self._pending[0].done()):
            self._pending.popleft().wait()
            count += 1
        return count

    def _arrival(self, number: int) -> tuple[int, int]:
        notification = self._connection.notification()
        return notification.value, notification.nbytes

    def release(self, number: int) -> None:
        if self._credit_size and (number + 1) % self._credit_size == 0:
            self._connection.send(b"\1", tag=_CREDIT_TAG)

    def traffic(self, sending: bool) -> Traffic:
        stats = self._connection.stats()
        planes = [
            PlaneCount(
                plane.interface,
                plane.local,
                plane.remote,
                plane.state,
                min(plane.payload, stats.payload),  # A packet may be resent on any plane, so it fits all.
                plane.rtt,
                plane.bytes_acknowledged if sending else plane.bytes_received,
                plane.packets_sent,
                plane.packets_resent,
            )
            for plane in stats.planes
        ]
        moved = stats.bytes_received - self._before.bytes_received
        if sending:
            moved = stats.bytes_acknowledged - self._before.bytes_acknowledged
        return Traffic(moved, stats.packets_sent, stats.packets_resent, planes)

    def abort(self) -> None:
        self._connection.abort()
