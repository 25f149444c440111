"""mrc's handles as torch's Work objects."""

import atexit
import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from mrc._collectives.failures import Reported
from mrc._collectives.handle import Handle
from mrc._errors import Error

_MAX_CALLBACK_THREADS = 64
_EXIT_SECONDS = 1.0


@contextlib.contextmanager
def backend_errors() -> Iterator[None]:
    try:
        yield
    except (Error, TimeoutError) as error:
        raise _backend_error(error) from error


def _backend_error(error: Exception) -> Exception:
    """A RuntimeError, which is what torch's callers catch."""
    converted: Exception = dist.DistBackendError(f"mrc: {error}")
    converted.__cause__ = error
    return converted


class _CallbackThreads:
    """Completes futures, which runs their callbacks.

    A callback may wait for another collective's future, as PowerSGD's do, so a thread is added whenever none
    is idle. ThreadPoolExecutor does that too, but it keeps the interpreter from exiting while one waits.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._threads = self._unfinished = 0

    def submit(self, job: Callable[[], None]) -> None:
        with self._changed:
            self._jobs.put(job)
            self._unfinished += 1
            if self._threads < min(self._unfinished, _MAX_CALLBACK_THREADS):
                self._threads += 1
                threading.Thread(target=self._serve, name="mrc-callbacks", daemon=True).start()

    def drain(self) -> None:
        """A thread that is still inside torch when the interpreter ends can abort the process."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unfinished, _EXIT_SECONDS)

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            with self._changed:
                self._unfinished -= 1
                self._changed.notify_all()


_callback_threads = _CallbackThreads()
os.register_at_fork(after_in_child=_callback_threads.reset)
atexit.register(_callback_threads.drain)  # after the groups have closed, since they register later


class Work(dist.Work):
    """The handle's result is the list of output tensors."""

    def __init__(self, handle: Handle[list[torch.Tensor]]) -> None:
        super().__init__()
        self._handle = handle

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._handle.wait(timeout or None)  # zero is torch's word for no limit
        except (Error, TimeoutError) as error:
            raise _backend_error(error) from error
        return True

    def is_completed(self) -> bool:
        return self._handle.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if self._handle.done():
                self._handle.wait()
        except (Error, TimeoutError) as error:
            return _backend_error(error)
        return None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._handle.wait()

    def _result_for_future(self) -> list[torch.Tensor]:
        with backend_errors():
            return self._handle._outcome(Reported.MAYBE)

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        # A failure must be raised inside a callback. Future.set_exception stores it as the value, which DDP's
        # reducer then reads as a list of tensors, and the process dies of SIGSEGV.
        finished: Any = torch.futures.Future()
        future: torch.futures.Future[list[torch.Tensor]] = finished.then(lambda _: self._result_for_future())
        complete = functools.partial(finished.set_result, None)
        if self._handle.done():
            complete()
        else:
            self._handle._when_done(functools.partial(_callback_threads.submit, complete))
        return future
