"""Each endpoint's Python thread: it answers challenges, logs events and serves the control socket.

No transfer depends on it, so transfers progress while the GIL is held.
"""

import logging
import os
import select
import sys
import threading

from mrc._control import Server
from mrc._engine import Engine
from mrc._errors import Error
from mrc._native import lib
from mrc._util.exit import at_exit

logger = logging.getLogger("mrc")

_SHORTEST_TICK, _LONGEST_TICK = 50, 1000  # milliseconds between sweeps, while work is being posted and not
_JOIN_SECONDS = 2.0
_running: set["Service"] = set()


class Service:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._wake: int | None = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._wake_lock = threading.RLock()  # a finalizer may run in a thread that holds it
        self._control = Server(engine)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name=f"mrc-service-{engine.port}", daemon=True)
        self._tick = _LONGEST_TICK
        self._credit_seen = 0
        engine.on_post = self._wake_up
        at_exit(_close_all)
        _running.add(self)
        self._thread.start()

    def close(self, linger: float) -> Error | None:
        """As `Engine.close`."""
        if self.engine.is_inherited():
            return None
        try:
            lost = self.engine.close(linger)
        finally:
            self.close_soon()
        if self._thread is not threading.current_thread():
            self._thread.join(timeout=_JOIN_SECONDS)
        return lost

    def close_soon(self) -> None:
        """Has the thread close the endpoint. It never blocks, so a finalizer may call it."""
        if self.engine.is_inherited():
            return
        self._stopping = True
        self._wake_up()

    def _wake_up(self) -> None:
        with self._wake_lock:
            if self._wake is not None:
                os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        try:
            while not self._stopping:
                self._serve()
        finally:
            self._control.close()
            _report(self.engine.close(self.engine.peer_timeout))
            self.engine.on_post = None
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
        ready = {descriptor for descriptor, _ in watched.poll(self._tick)}
        try:
            if self._wake is not None and self._wake in ready:
                os.eventfd_read(self._wake)
            lib.mrc_take_attention(engine.handle)
            engine.answer_challenges()
            engine.events.collect()
            self._sweep()
            self._control.serve(ready)
        except Exception:
            logger.exception("the service thread of the endpoint on port %d failed a task", engine.port)

    def _sweep(self) -> None:
        """Releases the buffers of work that nobody waits for: soon after a post, and ever less often."""
        engine = self.engine
        posted = engine.on_post is None and engine.sweep_credit != self._credit_seen
        self._tick = _SHORTEST_TICK if posted else min(2 * self._tick, _LONGEST_TICK)
        engine.sweep()
        if not posted:
            engine.on_post = self._wake_up
            engine.sweep_credit = 0
        self._credit_seen = engine.sweep_credit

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


def _report(lost: Error | None) -> None:
    """With nobody left to raise it to. Not by `logging`, which is silent unless configured."""
    if lost is not None and sys.stderr is not None:
        print(f"mrc: {lost}", file=sys.stderr, flush=True)


def _close_all(cause: BaseException | None) -> None:
    aborts = isinstance(cause, KeyboardInterrupt)
    lingers = {service: 0 if aborts else service.engine.peer_timeout for service in _running.copy()}
    for service, linger in lingers.items():
        service.engine.start_closing(linger)
    for service, linger in lingers.items():
        _report(service.close(linger))


os.register_at_fork(after_in_child=_abandon_all)
