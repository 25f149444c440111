"""The threads on which futures complete."""

import atexit
import os
import queue
import threading
from collections.abc import Callable

_MAX_CALLBACK_THREADS = 64
_EXIT_SECONDS = 1.0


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


callback_threads = _CallbackThreads()
os.register_at_fork(after_in_child=callback_threads.reset)
atexit.register(callback_threads.drain)  # after the groups have closed, since they register later
