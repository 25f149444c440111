"""Each endpoint's Python thread: it releases finished buffers, logs events, and closes a dropped endpoint.

No transfer depends on it, so transfers progress while the GIL is held.
"""

import logging
import os
import select
import sys
import threading

from mrc._transport.handle import EndpointHandle
from mrc._transport.native import lib
from mrc._util.exit import at_exit

logger = logging.getLogger("mrc")

_SHORTEST_TICK, _LONGEST_TICK = 50, 1000  # milliseconds between sweeps, while work is being posted and not
_JOIN_SECONDS = 2.0
_running: set["Service"] = set()


class Service:
    def __init__(self, endpoint: EndpointHandle) -> None:
        self.endpoint = endpoint
        self._wake: int | None = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._wake_lock = threading.RLock()  # a finalizer may run in a thread that holds it
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name=f"mrc-service-{endpoint.port}", daemon=True)
        self._tick = _LONGEST_TICK
        self._credit_seen = 0
        endpoint.on_post = self._wake_up
        at_exit(_close_all)
        _running.add(self)
        self._thread.start()

    def close(self, *, abort: bool) -> Exception | None:
        """As `EndpointHandle.close`."""
        if self.endpoint.is_inherited():
            return None
        try:
            lost = self.endpoint.close(abort=abort)
        finally:
            self.close_soon()
        if self._thread is not threading.current_thread():
            self._thread.join(timeout=_JOIN_SECONDS)
        return lost

    def close_soon(self) -> None:
        """Has the thread close the endpoint. It never blocks, so a finalizer may call it."""
        if self.endpoint.is_inherited():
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
            _report(self.endpoint.close(abort=False))
            self.endpoint.on_post = None
            with self._wake_lock:
                self._close_wake()
            _running.discard(self)

    def _serve(self) -> None:
        endpoint, watched = self.endpoint, select.poll()
        for descriptor in (self._wake, lib.mrc_endpoint_log_fd(endpoint.pointer)):
            if descriptor is not None and descriptor >= 0:
                watched.register(descriptor, select.POLLIN)
        ready = {descriptor for descriptor, _ in watched.poll(self._tick)}
        try:
            if self._wake is not None and self._wake in ready:
                os.eventfd_read(self._wake)
            endpoint.log_events()
            self._sweep()
        except Exception:
            logger.exception("the service thread of the endpoint on port %d failed a task", endpoint.port)

    def _sweep(self) -> None:
        """Releases the buffers of work that nobody waits for: soon after a post, and ever less often."""
        endpoint = self.endpoint
        posted = endpoint.on_post is None and endpoint.ledger.credit != self._credit_seen
        self._tick = _SHORTEST_TICK if posted else min(2 * self._tick, _LONGEST_TICK)
        endpoint.sweep()
        if not posted:
            endpoint.on_post = self._wake_up
            endpoint.ledger.credit = 0
        self._credit_seen = endpoint.ledger.credit

    def _close_wake(self) -> None:
        wake, self._wake = self._wake, None
        if wake is not None:
            os.close(wake)

    def abandon(self) -> None:
        """In a forked child, which has no such thread, and whose copies of the buffers are its own."""
        self._close_wake()
        self.endpoint.ledger.forget()


def _abandon_all() -> None:
    while _running:
        _running.pop().abandon()


def _report(lost: Exception | None) -> None:
    """With nobody left to raise it to. Not by `logging`, which is silent unless configured."""
    if lost is not None and sys.stderr is not None:
        print(f"mrc: {lost}", file=sys.stderr, flush=True)


def _close_all(cause: BaseException | None) -> None:
    abort, services = isinstance(cause, KeyboardInterrupt), list(_running)
    for service in services:
        service.endpoint.shut_down()
    for service in services:
        _report(service.close(abort=abort))


os.register_at_fork(after_in_child=_abandon_all)
