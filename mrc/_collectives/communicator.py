"""One rank's part of a group: its calls, and how it ends."""

import copy
import logging
import math
import os
import sys
import threading
import time
from typing import Protocol, TypeVar

from mrc._collectives.failures import Failure, FailureLog, Reported, is_failure
from mrc._collectives.handle import Handle
from mrc._collectives.jobs import Jobs
from mrc._collectives.membership import Membership
from mrc._collectives.plans import Plan, Planner
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._errors import ConnectionClosed, Error
from mrc._util.exit import at_exit, cancel_at_exit

T = TypeVar("T")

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
    """Owns its membership and one reference to the endpoint. The first failure ends it, on every rank.

    `names` is what errors call the ranks. Closing waits for `timeout` on work that does not move.
    """

    def __init__(
        self, shared: SharedEndpoint, rank: int, membership: Membership, names: list[str], timeout: float
    ) -> None:
        membership.set_names(names)
        self.rank = rank
        self.size = len(names)
        self.names = names
        self.membership = membership
        self.planner = Planner(rank, self.size)
        self.timeout = timeout
        self.close_timeout = math.inf  # once it is closing; 0 abandons what is left
        self.peer_timeout = shared.peer_timeout
        self.failures = FailureLog()
        self.messages: Messages | None = None
        self._shared = shared
        self._pid = os.getpid()
        self._closing = False
        self._closed: Handle[None] = Handle("closing the group", None)
        self._jobs = Jobs(membership, names[rank], self.record_failure)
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
        return self._jobs.submit(plan, result, timeout)

    def fail(self, error: Exception) -> None:
        self.membership.fail(error)

    def record_failure(self) -> Failure:
        """For work that the group's failure has ended."""
        return self.failures.record(
            "group", self.membership.failure() or ConnectionClosed("the group is closed")
        )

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

    def _limit(self, timeout: float) -> None:
        self.close_timeout = min(self.close_timeout, timeout)
        self.membership.drain(timeout)

    def _shut_down(self, timeout: float) -> bool:
        """False where it cannot wait for the end: in a forked child, and on its own thread."""
        if os.getpid() != self._pid:
            return False
        self._closing = True
        self._limit(timeout)
        self._jobs.close()
        if threading.current_thread() is self._thread:
            return False
        try:
            if timeout:
                self._closed.wait()
        finally:
            self._limit(0)
            self._closed.wait()
            self._thread.join()
            cancel_at_exit(self._close_at_exit)
        return True

    def _print_unreported(self) -> None:
        if os.getpid() == self._pid and self._closed.done():
            name = self.names[self.rank]
            for error in self.failures.take(Reported.MAYBE):
                print(f"mrc: {name} closed a group with failed work: {error}", file=sys.stderr, flush=True)

    def _serve(self) -> None:
        try:
            swept = time.monotonic()
            while self._jobs.serve(_IDLE_POLL_SECONDS):
                if self.messages is not None and time.monotonic() - swept >= _IDLE_POLL_SECONDS:
                    swept = time.monotonic()
                    self.messages.sweep()
            if self.messages is not None:
                self.messages.finish()
        finally:
            try:
                self._disconnect()
            finally:
                self._closed._finish()

    def _disconnect(self) -> None:
        self.membership.close()
        if failure := self.membership.failure():
            _log.info("the group has failed: %s", failure)
        if self.membership.stats().differed_at_close:  # ranks that only sent have no later call to find that
            self.record_failure()
        self._shared.release()
