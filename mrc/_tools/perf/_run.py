"""One end of a running test: it starts the streams, samples them, and swaps totals with the other end."""

import contextlib
import math
import resource
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mrc import Error
from mrc._tools.control_channel import Control, Failed
from mrc._tools.perf._link import Traffic
from mrc._tools.perf._messages import Plan, PlaneCount, Result, StreamCount
from mrc._tools.perf._streams import Pinger, Stream

STALL_SECONDS = 30.0
_POLL_SECONDS = 0.2  # seldom enough to stay out of a latency test's 99.9th percentile
_RESULT_AFTER_ERROR_SECONDS = 1.0
_LONGEST_OVERTIME = 0.5  # for the messages in flight


@dataclass(frozen=True)
class Interval:
    """The totals at two moments, and each stream's longest pause that ended between them."""

    before: Result
    after: Result
    pauses: list[float]


@dataclass
class Outcome:
    """All that one end knows about a test, however far it got."""

    plan: Plan
    on_server: bool
    peer: str
    encrypted: bool
    began: float = field(default_factory=time.time)
    ours: Result | None = None
    theirs: Result | None = None
    round_trips: Sequence[float] = ()
    error: str = ""
    warning: str = ""


def is_encrypted(plan: Plan, options: dict[str, Any]) -> bool:
    """`options` are either end's, since mrc connects only those that agree."""
    return not plan.tcp and bool(options.get("encrypt", True))


def _merge_planes(planes: list[PlaneCount]) -> list[PlaneCount]:
    merged: dict[tuple[str, str, str], PlaneCount] = {}
    for plane in planes:
        key = plane.interface, plane.local, plane.remote
        if known := merged.get(key):
            plane = replace(
                known,
                nbytes=known.nbytes + plane.nbytes,
                packets=known.packets + plane.packets,
                retransmits=known.retransmits + plane.retransmits,
            )
        merged[key] = plane
    return [merged[key] for key in sorted(merged)]


class Run:
    """`check` is called several times a second with the time so far, and may raise `Failed`."""

    def __init__(
        self,
        outcome: Outcome,
        control: Control,
        streams: list[Stream],
        *,
        stall_seconds: float = STALL_SECONDS,
        check: Callable[[float], None] = lambda elapsed: None,
    ) -> None:
        self._outcome, self._plan, self._control, self._streams = outcome, outcome.plan, control, streams
        self._stall_seconds, self._check = stall_seconds, check
        self._threads = [threading.Thread(target=self._work, args=[s], daemon=True) for s in streams]
        self._finished: set[Stream] = set()
        self._errors: list[Exception] = []
        self._over = threading.Event()
        self._usage = resource.getrusage(resource.RUSAGE_SELF)
        self._started = self._moved_at = time.monotonic()
        self._moved = 0
        self._cut_short = False
        first = self._totals()  # What has arrived already belongs to the first interval.
        self._sampled = replace(first, seconds=0.0, streams=[replace(s, nbytes=0) for s in first.streams])

    def _work(self, stream: Stream) -> None:
        try:
            stream.run(self._started)
            self._finished.add(stream)
        except Exception as error:
            self._errors.append(error)
        if self._errors or len(self._finished) == len(self._streams):
            self._over.set()

    def _read_links(self) -> tuple[float, list[Traffic]]:
        """With the time. A pause between the two would move bytes into another interval."""
        for _ in range(3):
            before = time.monotonic()
            readings = [stream.link.traffic(stream.sending) for stream in self._streams]
            if (now := time.monotonic()) - before < 0.001 * len(readings):
                break
        return now, readings

    def _would_overrun(self, elapsed: float) -> bool:
        """Whether the time is up, and a slow link has much still to carry."""
        if self._plan.latency or not 0 < self._plan.seconds <= elapsed:
            return False
        for stream in self._streams:
            moved = stream.placed(stream.link.traffic(stream.sending))
            if moved and (stream.posted - moved) * elapsed / moved > _LONGEST_OVERTIME:
                return True
        return False

    def _totals(self) -> Result:
        now, readings = self._read_links()
        usage = resource.getrusage(resource.RUSAGE_SELF)
        counts, planes = [], {reverse: list[PlaneCount]() for reverse in self._plan.directions}
        for stream, reverse, traffic in zip(self._streams, self._plan.streams, readings, strict=True):
            planes[reverse] += traffic.planes
            last = stream.last_completion
            end = (last or self._started) if stream in self._finished else now
            pause = max(stream.longest_pause, end - (last or end))
            is_over = stream in self._finished or self._plan.latency or self._outcome.error
            sizes = stream.nbytes if is_over else stream.placed(traffic), stream.messages, stream.verified
            counts.append(
                StreamCount(*sizes, end - self._started, pause, traffic.packets, traffic.retransmits)
            )
        return Result(
            counts,
            [_merge_planes(each) for each in planes.values()],
            max(count.seconds for count in counts),
            usage.ru_utime - self._usage.ru_utime,
            usage.ru_stime - self._usage.ru_stime,
            self._outcome.error,
            self._cut_short,
        )

    def _interval(self, totals: Result) -> Interval:
        pauses = []
        for stream in self._streams:
            pauses.append(stream.recent_pause)
            stream.recent_pause = 0.0
        before, self._sampled = self._sampled, totals
        return Interval(before, totals, pauses)

    def _check_progress(self, now: float) -> None:
        if now - self._moved_at < min(self._stall_seconds / 4, 1):
            return
        moved = sum(stream.link.traffic(stream.sending).moved for stream in self._streams)
        if moved != self._moved:
            self._moved, self._moved_at = moved, now
        elif now - self._moved_at > self._stall_seconds:
            raise Failed(f"no data has moved for {self._stall_seconds:g} s")

    def _next_tick(self, period: float) -> float:
        """Seconds into the test. Its last messages land just past its time, and join the last interval."""
        if not period:
            return math.inf
        tick = (math.floor((time.monotonic() - self._started) / period) + 1) * period
        return tick + period if math.isclose(tick, self._plan.seconds) else tick

    def _receive_result(self, timeout: float) -> None:
        theirs = self._control.receive(Result, timeout=timeout)
        if (len(theirs.streams), len(theirs.planes)) != (len(self._streams), len(self._plan.directions)):
            raise Failed(f"{self._outcome.peer} sent the totals of another test")
        self._outcome.theirs = theirs

    def _supervise(self, period: float, report: Callable[[Interval], None]) -> None:
        outcome, tick = self._outcome, self._next_tick(period)
        now, deadline = self._started, self._started + self._plan.seconds
        while True:
            due = min(self._started + tick, deadline if now < deadline else math.inf)
            if self._over.wait(min(due - time.monotonic(), _POLL_SECONDS)):
                break
            now = time.monotonic()
            if now >= self._started + tick:
                interval, tick = self._interval(self._totals()), self._next_tick(period)
                report(interval)
            if not outcome.theirs and self._control.has_message():
                self._receive_result(_RESULT_AFTER_ERROR_SECONDS)
            theirs = outcome.theirs
            self._cut_short = bool(theirs and theirs.cut_short) or self._would_overrun(now - self._started)
            if self._cut_short or (theirs and theirs.error):
                return
            self._check(now - self._started)
            self._check_progress(now)
        if self._errors:
            raise self._errors[0]

    def _swap_totals(self) -> None:
        outcome = self._outcome
        with contextlib.suppress(Error):  # The peer may have left its totals and gone.
            self._control.send(outcome.ours)
        try:
            if not outcome.theirs:
                self._receive_result(_RESULT_AFTER_ERROR_SECONDS if outcome.error else self._stall_seconds)
        except Error as error:
            outcome.error = outcome.error or str(error)
            self._control.connection.abort()  # or closing would wait for the same peer again
        if not outcome.ours or not outcome.theirs:
            return
        link_ended = self._errors and isinstance(self._errors[0], ConnectionError)
        if outcome.theirs.error and (link_ended or not outcome.error):
            outcome.error = (
                f"the {'client' if outcome.on_server else 'server'} stopped: {outcome.theirs.error}"
            )
        ours, theirs = ([count.nbytes for count in end.streams] for end in (outcome.ours, outcome.theirs))
        if ours != theirs and not (outcome.error or outcome.ours.cut_short or outcome.theirs.cut_short):
            outcome.error = f"this end counted {sum(ours)} bytes, and the other {sum(theirs)}"

    def complete(self, period: float, report: Callable[[Interval], None]) -> None:
        """Run the test and fill in the outcome. `report` gets an interval every `period`, unless 0."""
        outcome = self._outcome
        try:
            try:
                for thread in self._threads:
                    thread.start()
                self._supervise(period, report)
            except KeyboardInterrupt:
                outcome.error = "interrupted"
            except (Error, OSError) as error:
                outcome.error = str(error)
            outcome.ours = self._totals()
            last = self._interval(outcome.ours)
            self._swap_totals()
        finally:
            self._stop()
        if period and last.after.seconds > last.before.seconds:  # Else only the end marker was left.
            report(last)

    def _stop(self) -> None:
        for stream in self._streams:
            stream.link.abort()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        if isinstance(self._streams[0], Pinger):
            self._outcome.round_trips = self._streams[0].round_trips
        self._errors.clear()  # Their tracebacks would keep the test's memory until a collection.
