"""Wakes an event loop's tasks when an endpoint's operations finish."""

import asyncio
import itertools
from collections.abc import Callable

from mrc._engine import Engine
from mrc._link import Link
from mrc._native import PENDING, CData, failure, ffi, lib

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
        self._waiting: dict[int, list[asyncio.Future[None]]] = {}  # by watch, of pending operations only
        self._accepting: list[asyncio.Future[None]] = []
        self._serials = itertools.count(1)
        self._finished = ffi.new("uint64_t[]", _BATCH)
        self._stopped = False

    def _descriptors(self) -> list[int]:
        return [
            number for number in (self._engine.signals.finished, self._engine.signals.socket) if number >= 0
        ]

    def _attach(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._engine.is_inherited():
            raise failure(lib.MRC_E_FORKED, "wait")
        if self._loop is not None and self._loop.is_running():
            raise RuntimeError("the endpoint is in use on another event loop")
        self._detach()
        self._waiting.clear()
        self._accepting.clear()
        self._loop = loop
        for descriptor in self._descriptors():
            loop.add_reader(descriptor, self._collect)

    def _detach(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None and not loop.is_closed():
            for descriptor in (*self._descriptors(), self._engine.signals.backlog):
                loop.remove_reader(descriptor)

    def _collect(self) -> None:
        finished, waiting = self._finished, self._waiting
        for index in range(_poll(self._handle, finished, _BATCH)):
            wake(waiting.pop(finished[index], []))

    def finishing(self, link: Link, op: CData) -> asyncio.Future[None] | None:
        """A future for when `op` has finished, or None if it has. Pass it to `forget` if it is cancelled."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop and not self._stopped:
            self._attach(loop)
        status = _watch(link.handle, op, next(self._serials), not self._waiting)
        if status != PENDING:
            if op.status == PENDING:
                raise failure(status, "wait")
            return None
        future = loop.create_future()
        self._waiting.setdefault(op.watch, []).append(future)
        return future

    def forget(self, op: CData, future: asyncio.Future[None]) -> bool:
        """Returns whether another task still waits for `op`."""
        futures = self._waiting.get(op.watch, [])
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
