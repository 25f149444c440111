"""A communicator's unfinished calls, in order.

A plan that needs no Python goes straight to the library, unless it has to queue behind one that does. Whoever
finds it finished completes its handle. One thread runs the other plans, and waits for those with callbacks.
"""

import threading
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from mrc._collectives.call import Call, Collectives
from mrc._collectives.failures import Failure
from mrc._collectives.handle import Handle
from mrc._collectives.membership import Membership
from mrc._collectives.native import OK, PENDING, failure
from mrc._collectives.plans import Plan
from mrc._collectives.timers import Deadline
from mrc._errors import ConnectionClosed, Error
from mrc._transport import SLICE_NS, Timeout, lib

T = TypeVar("T")

MAX_QUEUED: int = lib.MRC_MAX_QUEUED

_wait = lib.mrc_group_wait


class Job(Handle[T]):
    def __init__(self, jobs: "Jobs", plan: Plan, result: T, timeout: float | None) -> None:
        super().__init__(plan.description, result)
        self.run: Callable[[Call], None] | None = plan.run  # which holds the buffers
        self.timeout = timeout
        self.number = 0  # the library's for its last collective, once it has them all
        self._jobs = jobs

    def done(self) -> bool:
        if not self._done and self.number:
            self._jobs.collect(self.number, 0)
        return self._done

    def wait(self, timeout: Timeout = None) -> T:
        deadline = None if timeout is None else Deadline(timeout)
        while not self._done:
            left = SLICE_NS / 1e9 if deadline is None else deadline.left(SLICE_NS / 1e9)
            if self.number:
                self._jobs.collect(self.number, int(left * 1e9))
            elif self._gate.acquire(timeout=left):
                self._gate.release()
            if not self._done and deadline is not None and deadline.passed():
                raise TimeoutError(f"{self.description} has not finished after {deadline.timeout:g} s")
        return self._outcome()

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        super().add_done_callback(callback)
        self._jobs.watch(self)


class Jobs:
    def __init__(self, membership: Membership, name: str, record_failure: Callable[[], Failure]) -> None:
        self._membership = membership
        self._group = membership.pointer
        self._name = name
        self._record_failure = record_failure
        self._lock = threading.RLock()  # a finalizer may make a call
        self._posted: deque[Job[Any]] = deque()
        self._held: deque[Job[Any]] = deque()  # the first needs Python, or is about to be posted
        self._watched: deque[Job[Any]] = deque()
        self._closed = False
        self._stirred = threading.Event()

    def submit(self, plan: Plan, result: T, timeout: float | None) -> Job[T]:
        job = Job(self, plan, result, timeout)
        if self._posted:
            self.collect(self._posted_first(), 0)
        with self._lock:
            if self._closed:
                raise ConnectionClosed("the group is closed")
            if len(self._posted) + len(self._held) >= MAX_QUEUED:
                raise Error(f"{MAX_QUEUED} collectives are already queued; wait for some of them")
            if self._held or not isinstance(plan.run, Collectives):
                self._held.append(job)
                self._stirred.set()
            else:
                self._post(job, plan.run)
        return job

    def _posted_first(self) -> int:
        with self._lock:
            return self._posted[0].number if self._posted else 0

    def _post(self, job: Job[Any], collectives: Collectives) -> None:
        """It is listed first, so that its buffers stay even if Ctrl-C comes just after the call."""
        try:
            self._posted.append(job)
            call = Call(self._membership, job.description, job.timeout)
            for collective in collectives.structs:
                job.number = call.post(collective)
        except BaseException:
            job.number = self._membership.stats().posted
            if not job.number and job in self._posted:
                self._posted.remove(job)
            raise

    def collect(self, number: int, wait_ns: int) -> None:
        """Waits for a collective, and completes those that have finished."""
        if (status := _wait(self._group, number, wait_ns)) == PENDING:
            return
        if status == lib.MRC_E_FORKED:
            raise failure(status)
        finished = []
        with self._lock:
            while self._posted and (job := self._posted[0]).number:
                outcome = (
                    status if status == OK and job.number <= number else _wait(self._group, job.number, 0)
                )
                if outcome == PENDING:
                    break
                self._settle(job, None if outcome == OK else failure(outcome))
                finished.append(self._posted.popleft())
        for job in finished:
            job._run_callbacks()

    def _settle(self, job: Job[Any], error: Exception | None) -> None:
        job.run = None  # the buffers are free by the time that the handle is done
        if not job._done:
            job._settle(error, None if error is None else self._record_failure())

    def watch(self, job: Job[Any]) -> None:
        if not job._done:
            self._watched.append(job)
            self._stirred.set()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._stirred.set()

    def serve(self, idle_seconds: float) -> bool:
        """One step of the thread's work. False when it is closed and all has finished."""
        self._stirred.clear()
        while self._watched and self._watched[0]._done:
            self._watched.popleft()._run_callbacks()
        held, closed = self._held[0] if self._held else None, self._closed
        if held is not None and isinstance(held.run, Collectives):
            self._release_first(held, held.run)
        elif (first := self._posted_first()) and (held or self._watched or closed):
            self.collect(first, SLICE_NS)
        elif held is not None:
            self._run_first(held)
        elif closed:
            return bool(self._held or self._posted)
        elif not self._stirred.wait(idle_seconds) and first:
            self.collect(first, 0)
        return True

    def _release_first(self, job: Job[Any], collectives: Collectives) -> None:
        with self._lock:
            try:
                self._post(job, collectives)
            except (Error, MemoryError) as error:  # some of it may have been posted, so it cannot be left out
                self._membership.fail(Error(f"{job.description} failed on {self._name}: {error!r}"))
                self._settle(job, self._membership.failure())
            self._held.popleft()
        self.watch(job)  # a waiter may be at its gate

    def _run_first(self, job: Job[Any]) -> None:
        assert job.run is not None
        note = None
        try:
            if self._membership.failure() is None:
                job.run(Call(self._membership, job.description, job.timeout))
                error = None
            else:
                error = self._membership.failure()
        except Exception as raised:
            if self._membership.failure() is None:
                note = "".join(traceback.format_exception(raised))
            self._membership.fail(Error(f"{job.description} failed on {self._name}: {raised!r}"))
            error = self._membership.failure()
        if error is not None:
            self._membership.fail(error)  # which waits until no transfer has a buffer
            if note:
                error.add_note(note)
        with self._lock:
            self._settle(self._held.popleft(), error)
        job._run_callbacks()
