"""The handle on a collective."""

import copy
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from mrc._collectives.failures import Failure, Reported
from mrc._collectives.timers import Deadline
from mrc._transport import SLICE_NS, Timeout

T = TypeVar("T")


class Handle(Generic[T]):
    """Work that goes on whether or not anybody waits for it."""

    def __init__(self, description: str, result: T) -> None:
        self.description = description
        self._result = result
        self._error: Exception | None = None
        self._failure: Failure | None = None
        self._done = False
        self._callbacks: list[Callable[[], None]] = []
        self._gate = threading.Lock()  # several times cheaper than an Event
        self._gate.acquire()

    def __repr__(self) -> str:
        state = "pending" if not self._done else "failed" if self._error else "done"
        return f"<mrc {self.description}: {state}>"

    def done(self) -> bool:
        """Whether it has succeeded or failed."""
        return self._done

    def wait(self, timeout: Timeout = None) -> T:
        """The result, or the failure. A timeout or Ctrl-C ends the wait, not the work."""
        deadline = Deadline(timeout)
        while not self._done:
            if self._gate.acquire(timeout=deadline.left(SLICE_NS / 1e9)):
                self._gate.release()
            elif deadline.passed():
                raise TimeoutError(f"{self.description} has not finished after {deadline.timeout:g} s")
        return self._outcome()

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        """The callback may run on any thread, so it must not block."""
        self._callbacks.append(callback)
        if self._done:
            self._run_callbacks()

    def result_for_future(self) -> T:
        """Like `wait` once it is done, but nobody may look at a future, so closing still prints a failure."""
        return self._outcome(Reported.MAYBE)

    def _outcome(self, reported: Reported = Reported.YES) -> T:
        if self._error is None:
            return self._result
        if self._failure is not None:
            self._failure.reported = max(self._failure.reported, reported)
        raise copy.copy(self._error)  # the original is shared, and must not hold the caller's frames

    def _settle(self, error: Exception | None, failure: Failure | None) -> None:
        self._error, self._failure = error, failure
        self._done = True
        self._gate.release()

    def _finish(self, error: Exception | None = None, failure: Failure | None = None) -> None:
        self._settle(error, failure)
        self._run_callbacks()

    def _run_callbacks(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop()
            except IndexError:  # the other thread took it
                return
            callback()
