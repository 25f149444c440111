"""Wakes an event loop's tasks when an endpoint's operations finish."""

import asyncio
import itertools
import select
from collections.abc import Callable

from mrc._engine import Engine
from mrc._link import Link
from mrc._native import OK, PENDING, CData, failure, ffi, lib

_BATCH = 256
_poll, _watch = lib.mrc_poll, lib.mrc_watch


def wake(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


class Reactor:
    """The loop reads the endpoint's socket itself, so a small message needs no hand-off between threads.
    Timers stay with the engine's thread, which also takes over whenever the loop is busy."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._handle = engine.handle
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiting: dict[int, list[asyncio.Future[None]]] = {}  # by `id`, of pending operations only
        self._accepting: list[asyncio.Future[None]] = []
        self._readable: select.epoll | None = None
        self._finished = ffi.new("uint64_t[]", _BATCH)
        self._stopped = False

    def _attach(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._engine.is_inherited():
            raise failure(lib.MRC_E_FORKED, "wait")
        if self._loop is not None and self._loop.is_running():
            raise RuntimeError("the endpoint is in use on another event loop")
        self._detach()
        self._waiting.clear()
        self._accepting.clear()
        # The loop is not given the socket itself: libuv stops watching one for good at its first ICMP error.
        self._readable = readable = select.epoll()
        for descriptor in (self._engine.signals.finished, self._engine.signals.socket):
            if descriptor >= 0:
                readable.register(descriptor, select.EPOLLIN)
        self._loop = loop
        loop.add_reader(readable.fileno(), self._collect)

    def _detach(self) -> None:
        loop, self._loop = self._loop, None
        readable, self._readable = self._readable, None
        if readable is None:
            return
        if loop is not None and not loop.is_closed():
            loop.remove_reader(readable.fileno())
            loop.remove_reader(self._engine.signals.backlog)
        readable.close()

    def _collect(self) -> None:
        finished, waiting = self._finished, self._waiting
        for index in range(_poll(self._handle, finished, _BATCH)):
            wake(waiting.pop(finished[index], []))

    def finishing(self, link: Link, op: CData) -> asyncio.Future[None] | None:
        """A future for when `op` has finished, or None if it has. Pass it to `forget` if it is cancelled."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop and not self._stopped:
            self._attach(loop)
        status = _watch(link.handle, op, id(op), not self._waiting)
        if status != PENDING:
            if status < OK and status != op.status:
                raise failure(status, "wait")
            return None
        future = loop.create_future()
        self._waiting.setdefault(id(op), []).append(future)
        return future

    def forget(self, op: CData, future: asyncio.Future[None]) -> bool:
        """Returns whether another task still waits for `op`."""
        futures = self._waiting.get(id(op), [])
        if future in futures:
            futures.remove(future)
        return bool(futures)

    async def backlog(self) -> None:
        """Returns when a connection may be waiting, or the endpoint has closed."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._attach(loop)
        future = loop.create_future()
        self._accepting.append(future)
        loop.add_reader(self._engine.signals.backlog, wake, self._accepting)
        try:
            await future
        finally:
            self._accepting.remove(future)
            if not self._accepting and self._loop is loop:
                loop.remove_reader(self._engine.signals.backlog)

    def stop(self) -> None:
        """Lets go of the descriptors, which must come before they close. Every waiter looks again."""
        self._stopped = True
        if self._loop is not None and not self._loop.is_closed():
            wake([*self._accepting, *itertools.chain.from_iterable(self._waiting.values())])
        self._waiting.clear()
        self._detach()

    def stop_then(self, callback: Callable[[], None]) -> None:
        """For a finalizer, which may run in any thread."""
        loop = self._loop
        if self._engine.is_inherited():
            return
        if loop is None or loop.is_closed():
            callback()
            return

        def finish() -> None:
            self.stop()
            callback()

        loop.call_soon_threadsafe(finish)
