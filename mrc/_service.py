"""Each endpoint's Python thread: it answers challenges, logs events and serves the control socket.

No transfer depends on it, so transfers progress while the GIL is held.
"""

import atexit
import logging
import os
import select
import threading

from mrc._control import Server
from mrc._engine import Engine
from mrc._native import lib

logger = logging.getLogger("mrc")

_SWEEP_MILLISECONDS = 1000
_EXIT_LINGER = 2.0
_running: set["Service"] = set()


class Service:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._wake: int | None = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._wake_lock = threading.RLock()  # a finalizer may run in a thread that holds it
        self._control = Server(engine)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name=f"mrc-service-{engine.port}", daemon=True)
        _running.add(self)
        self._thread.start()

    def close(self, linger: float) -> None:
        if self.engine.is_inherited():
            return
        try:
            self.engine.close(linger)
        finally:
            self.close_soon()
        if self._thread is not threading.current_thread():
            self._thread.join(timeout=_EXIT_LINGER)

    def close_soon(self) -> None:
        """Has the thread close the endpoint. It never blocks, so a finalizer may call it."""
        if self.engine.is_inherited():
            return
        self._stopping = True
        with self._wake_lock:
            if self._wake is not None:
                os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        try:
            while not self._stopping:
                self._serve()
        finally:
            self._control.close()
            self.engine.close(self.engine.peer_timeout)
            with self._wake_lock:
                self._close_wake()
            _running.discard(self)

    def _serve(self) -> None:
        engine, watched = self.engine, select.poll()
        # Once the engine starts to close, its descriptor may be gone, and its number reused.
        for descriptor in (self._wake, *(() if engine.closing else (engine.signals.attention,))):
            watched.register(descriptor or 0, select.POLLIN)
        for descriptor, events in self._control.watched():
            watched.register(descriptor, events)
        ready = watched.poll(_SWEEP_MILLISECONDS)
        try:
            lib.mrc_take_attention(engine.handle)
            engine.answer_challenges()
            engine.events.collect()
            engine.sweep()
            self._control.serve({descriptor for descriptor, _ in ready})
        except Exception:
            logger.exception("the service thread of the endpoint on port %d failed a task", engine.port)

    def _close_wake(self) -> None:
        wake, self._wake = self._wake, None
        if wake is not None:
            os.close(wake)

    def abandon(self) -> None:
        """In a forked child, which has no such thread."""
        self._control.close()
        self._close_wake()


def _abandon_all() -> None:
    while _running:
        _running.pop().abandon()


def _close_all() -> None:
    services = list(_running)
    for service in services:
        service.engine.start_closing(min(service.engine.peer_timeout, _EXIT_LINGER))
    for service in services:
        service.close(_EXIT_LINGER)


os.register_at_fork(after_in_child=_abandon_all)
atexit.register(_close_all)
