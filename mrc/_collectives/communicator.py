"""One rank's part of a group: its connections, and the thread that runs its collectives in order."""

import copy
import logging
import os
import queue
import sys
import threading
import time
import traceback
from typing import Any, Protocol, TypeVar

import numpy as np

from mrc import Connection
from mrc._collectives.call import Call
from mrc._collectives.failures import Failure, FailureLog, Reported, is_failure
from mrc._collectives.handle import Handle
from mrc._collectives.monitor import Monitor
from mrc._collectives.plans import Plan, Planner
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._errors import ConnectionClosed, Error
from mrc._util.exit import at_exit, cancel_at_exit

T = TypeVar("T")

MAX_QUEUED = 65536
_CRASH_CLOSE_SECONDS = 1.0  # the others may be waiting for a call that a crashed rank will never make
_IDLE_POLL_SECONDS = 0.5

_log = logging.getLogger("mrc")


class Messages(Protocol):
    """Work on the communicator's connections besides its collectives. Its thread calls these."""

    def sweep(self) -> None:
        """Completes what has finished with nobody waiting."""

    def finish(self) -> None:
        """Returns when all of it has finished or been abandoned."""


class Communicator:
    """Owns its connections and one reference to the endpoint. The first failure ends it, on every rank.

    `timeout` is for how long closing waits for work that does not move.
    """

    def __init__(
        self,
        shared: SharedEndpoint,
        rank: int,
        connections: dict[int, Connection],
        names: list[str],
        timeout: float,
    ) -> None:
        self.rank = rank
        self.size = len(names)
        self.connections = connections
        self.monitor = Monitor(rank, connections, names)
        self.planner = Planner(rank, self.size)
        self.timeout = timeout
        self.peer_timeout = shared.peer_timeout
        self.failures = FailureLog()
        self.messages: Messages | None = None
        self._swept = time.monotonic()
        self._shared = shared
        self._pid = os.getpid()
        self._closing = False
        self._stopped = False
        self._stopping = threading.Lock()
        self._closed: Handle[None] = Handle("closing the group", None)
        self._lock = threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[Plan, Handle[Any], float | None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="mrc-group", daemon=True)
        self._thread.start()
        at_exit(self._close_at_exit)

    def check_usable(self) -> None:
        if os.getpid() != self._pid:
            raise Error("a group cannot be used after fork; make a new one in the child")
        if self._closing:
            raise ConnectionClosed("the group is closed")

    def submit(self, plan: Plan, result: T, timeout: float | None = None) -> Handle[T]:
        """`timeout` counts from when the collective's turn comes, and fails the group."""
        self.check_usable()
        handle = Handle(plan.description, result)
        with self._lock:
            self.check_usable()
            if self._jobs.qsize() >= MAX_QUEUED:
                raise Error(f"{MAX_QUEUED} collectives are already queued; wait for some of them")
            self._jobs.put((plan, handle, timeout))
        return handle

    def fail(self, error: Exception) -> None:
        self.monitor.fail(error)
        self._stop_if_failed()

    def record_failure(self) -> Failure:
        """For work that the group's failure has ended."""
        assert self.monitor.failure is not None
        return self.failures.record("group", self.monitor.failure)

    def close(self) -> None:
        """Finishes the work that is queued, and raises any failure that the program has not seen."""
        try:
            if self._shut_down(self.timeout) and (errors := self.failures.take(Reported.NO)):
                error = copy.copy(errors[0])
                for other in errors[1:]:
                    error.add_note(f"also: {other}")
                raise error
        finally:
            self._print_unreported()

    def abandon(self, timeout: float = 0) -> None:
        """Closes where nothing can be raised, so what is lost goes to standard error."""
        try:
            self._shut_down(timeout)
        finally:
            self._print_unreported()

    def abort(self) -> None:
        if self._shut_down(0):
            self.failures.take(Reported.MAYBE)

    def _close_at_exit(self, cause: BaseException | None) -> None:
        self.abandon(min(self.timeout, _CRASH_CLOSE_SECONDS) if is_failure(cause) else self.timeout)

    def _shut_down(self, timeout: float) -> bool:
        """False where it cannot wait for the end: in a forked child, and on its own thread."""
        if os.getpid() != self._pid:
            return False
        with self._lock:
            self.monitor.close_timeout = min(self.monitor.close_timeout, timeout)
            if not self._closing:
                self._closing = True
                if timeout:
                    self.monitor.announce_closing()
                self._jobs.put(None)
        if threading.current_thread() is self._thread:
            return False
        try:
            if timeout:
                self._closed.wait()
        finally:
            self.monitor.aborting = True
            self._closed.wait()
            self._thread.join()
            cancel_at_exit(self._close_at_exit)
        return True

    def _print_unreported(self) -> None:
        if os.getpid() == self._pid and self._closed.done():
            name = self.monitor.names[self.rank]
            for error in self.failures.take(Reported.MAYBE):
                print(f"mrc: {name} closed a group with failed work: {error}", file=sys.stderr, flush=True)

    def _serve(self) -> None:
        np.seterr(all="ignore")  # for this thread: overflow is a result, as it is in any other backend
        try:
            while self._run_next():
                pass
            self._disconnect()
        finally:
            self._closed._finish()

    def _run_next(self) -> bool:
        """A method of its own, so that no buffer stays referenced while the group is idle."""
        if self.messages is not None and time.monotonic() - self._swept >= _IDLE_POLL_SECONDS:
            self._swept = time.monotonic()
            self.messages.sweep()
        try:
            job = self._jobs.get(timeout=_IDLE_POLL_SECONDS)
        except queue.Empty:
            self.monitor.poll()  # another rank may be waiting for a call that this one made differently
            self._stop_if_failed()
            return True
        if job is None:
            return False
        handle, error = job[1], self._run(job[0], job[2])
        del job  # the buffers are free by the time that the handle is done
        handle._finish(error, None if error is None else self.record_failure())
        return True

    def _run(self, plan: Plan, timeout: float | None) -> Exception | None:
        if self.monitor.failure is None:
            try:
                call = Call(self.rank, self.connections, self.monitor, plan.description, timeout, plan.rooted)
                call.check_not_aborting()
                plan.run(call)
                call.finish()
                return None
            except (Error, TimeoutError) as error:
                self.monitor.fail(error)
                traceback.clear_frames(error.__traceback__)  # a cycle, which would keep the buffers
            except Exception as error:
                failure = Error(f"{plan.description} failed on {self.monitor.names[self.rank]}: {error!r}")
                failure.add_note("".join(traceback.format_exception(error)))
                self.monitor.fail(failure)
        self._stop_if_failed()
        return self.monitor.failure

    def _stop_if_failed(self) -> None:
        """Aborting the connections is what keeps transfers off the callers' buffers from here on."""
        with self._stopping:
            if self.monitor.failure is None or self._stopped:
                return
            self._stopped = True
            _log.info("the group has failed: %s", self.monitor.failure)
            self.monitor.announce_failure()
            for connection in self.connections.values():
                connection.abort()

    def _disconnect(self) -> None:
        self.monitor.compare_last_calls()
        if self.monitor.failed_at_close:  # ranks that only sent have no later call to find that they differ
            self.record_failure()
        self._stop_if_failed()
        try:
            if self.messages is not None:
                self.messages.finish()
        finally:
            self._shared.release(self.connections.values())
