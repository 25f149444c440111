"""The loops that move messages. Each runs in a thread of its own until it is done or its link ends."""

import array
import itertools
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator

from mrc._tools.control_channel import Failed
from mrc._tools.perf._link import Link, Traffic
from mrc._tools.perf._messages import Plan
from mrc._tools.perf._pattern import Bytes, Pattern, allocate

MAX_ROUND_TRIPS = 1 << 24
_WARM_UP_TRIPS, _WARM_UP_SECONDS = 200, 0.2
_OVERTIME = 0.02  # seconds' worth, so that the link stays busy to the end
_NOTHING = allocate(0)


class Memory:
    """All that one end of a test allocates."""

    def __init__(self, plan: Plan, on_server: bool) -> None:
        try:
            self._pattern = Pattern(plan.seed, plan.length) if plan.needs_pattern(on_server) else None
            self.targets = {
                index: allocate(plan.slots * plan.length)
                for index in range(len(plan.streams))
                if plan.receives(index, on_server)
            }
        except MemoryError:
            raise Failed(f"cannot allocate the {plan.memory(on_server)} bytes that this test needs") from None

    @property
    def pattern(self) -> Pattern:
        assert self._pattern is not None
        return self._pattern


class Stream(ABC):
    """Other threads read the counters, and reset `recent_pause`."""

    sending = False

    def __init__(self, plan: Plan, index: int, link: Link, memory: Memory) -> None:
        self.link = link
        self.nbytes = self.messages = self.verified = self.posted = 0
        self.longest_pause = self.recent_pause = 0.0
        self.last_completion: float | None = None
        self._plan, self._index, self._memory = plan, index, memory

    @abstractmethod
    def run(self, started: float) -> None: ...

    def placed(self, traffic: Traffic) -> int:
        """Parts of messages too. The link's count includes a few records of its own, hence the bounds."""
        most = (
            self.posted
            if self.sending
            else self._plan.share(self._index)
            if self._plan.amount
            else traffic.moved
        )
        return max(self.nbytes, min(traffic.moved, most))

    def _count(self, nbytes: int) -> None:
        now = time.monotonic()
        pause = now - (self.last_completion or now)
        if pause > self.recent_pause:
            self.recent_pause = pause
            self.longest_pause = max(self.longest_pause, pause)
        self.last_completion = now
        self.nbytes += nbytes
        self.messages += 1

    def _slot(self, number: int, nbytes: int) -> Bytes:
        offset = self.link.offset(number)
        return self._memory.targets[self._index][offset : offset + nbytes]

    def _check(self, number: int, nbytes: int) -> None:
        wrong = self._memory.pattern.first_wrong_byte(self._index, number, self._slot(number, nbytes))
        if wrong is not None:
            raise Failed(f"wrong data at byte {wrong} of message {number} of stream {self._index}")
        self.verified += nbytes


class Sender(Stream):
    sending = True

    def _sizes(self, started: float) -> Iterator[int]:
        plan = self._plan
        if plan.amount:
            for left in range(plan.share(self._index), 0, -plan.length):
                yield min(left, plan.length)
        else:
            yield plan.length
            while time.monotonic() < started + plan.seconds:
                yield plan.length

    def _has_enough(self, started: float) -> bool:
        """Whether what is in flight will, at the rate so far, last until the time is up."""
        if not (self._plan.seconds and self.nbytes):
            return False
        return (time.monotonic() - started) * self.posted / self.nbytes > self._plan.seconds + _OVERTIME

    def run(self, started: float) -> None:
        link, pattern, depth = self.link, self._memory.pattern, self._plan.depth
        in_flight: deque[int] = deque()

        def collect(wait: bool) -> None:
            for _ in range(link.completions(wait)):
                if nbytes := in_flight.popleft():
                    self._count(nbytes)

        for number, nbytes in enumerate(itertools.chain(self._sizes(started), [0])):
            self.posted += nbytes
            link.post(number, pattern.message(self._index, number, nbytes))
            in_flight.append(nbytes)
            collect(wait=len(in_flight) == depth)
            while in_flight and (not link.has_room(number + 1) or self._has_enough(started)):
                collect(wait=True)
        while in_flight:
            collect(wait=True)


class Receiver(Stream):
    def run(self, started: float) -> None:
        for number in itertools.count():
            nbytes = self.link.arrival(number)
            if nbytes:
                self._count(nbytes)
                if self._plan.verify:
                    self._check(number, nbytes)
            self.link.release(number)
            if not nbytes:
                return


class Pinger(Stream):
    """Times one round trip after another, and checks each echo off the clock."""

    sending = True

    def __init__(self, plan: Plan, index: int, link: Link, memory: Memory) -> None:
        super().__init__(plan, index, link, memory)
        self.round_trips = array.array("d")

    def _round_trip(self, number: int) -> float:
        data = self._memory.pattern.message(self._index, number, self._plan.length)
        before = time.perf_counter()
        self.link.post(number, data)
        self.link.arrival(number)
        seconds = time.perf_counter() - before
        self._check(number, len(data))
        self._count(len(data))
        return seconds

    def run(self, started: float) -> None:
        while self.messages < _WARM_UP_TRIPS and time.monotonic() < started + _WARM_UP_SECONDS:
            self._round_trip(self.messages)
        deadline = time.monotonic() + self._plan.seconds
        for _ in range(self._plan.amount or MAX_ROUND_TRIPS):
            self.round_trips.append(self._round_trip(self.messages))
            if self._plan.seconds and time.monotonic() >= deadline:
                break
        self.link.post(self.messages, _NOTHING)


class Echo(Stream):
    def run(self, started: float) -> None:
        while nbytes := self.link.arrival(self.messages):
            self.link.post(self.messages, self._slot(0, nbytes))
            self._count(nbytes)


def make_streams(plan: Plan, links: list[Link], memory: Memory, on_server: bool) -> list[Stream]:
    if plan.latency:
        return [(Echo if on_server else Pinger)(plan, 0, links[0], memory)]
    return [
        (Receiver if plan.receives(index, on_server) else Sender)(plan, index, link, memory)
        for index, link in enumerate(links)
    ]
