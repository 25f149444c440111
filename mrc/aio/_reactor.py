"""Wakes an event loop's tasks when an endpoint's operations finish."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

from mrc._transport import CompletionQueue, EndpointHandle, Transfer


def wake(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


class Reactor:
    """The loop reads the endpoint's socket itself, so a small message needs no hand-off between threads.
    Timers stay with the engine's thread, which also takes over whenever the loop is busy."""

    def __init__(self, endpoint: EndpointHandle) -> None:
        self.endpoint = endpoint
        self._loop: asyncio.AbstractEventLoop | None = None
        self._queue: CompletionQueue | None = None
        self._waiting: dict[int, list[asyncio.Future[None]]] = {}  # by `id`, of pending transfers only
        self._callbacks: dict[int, Callable[[], None]] = {}  # likewise
        self._due: deque[Callable[[], None]] = deque()
        self._accepting: list[asyncio.Future[None]] = []
        self._backlog = -1
        self._stopped = False

    def _attach(self, loop: asyncio.AbstractEventLoop) -> None:
        backlog = self.endpoint.accept_fd()  # it raises in a forked child
        if self._loop is not None and self._loop.is_running():
            raise RuntimeError("the endpoint is in use on another event loop")
        self._detach()
        self._waiting.clear()
        self._callbacks.clear()
        self._due.clear()
        self._accepting.clear()
        self._queue = self._queue or CompletionQueue(self.endpoint)
        self._loop, self._backlog = loop, backlog
        loop.add_reader(self._queue.descriptor, self._collect)

    def _detach(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None and not loop.is_closed() and self._queue is not None:
            loop.remove_reader(self._queue.descriptor)
            loop.remove_reader(self._backlog)

    def _collect(self) -> None:
        for key in self._queue.poll() if self._queue else ():
            if key in self._callbacks:
                self._due.append(self._callbacks.pop(key))
            else:
                wake(self._waiting.pop(key, []))
        try:
            while self._due:
                self._due.popleft()()
        finally:
            while self._due:  # one was interrupted
                asyncio.get_running_loop().call_soon(self._due.popleft())

    def _watch(self, transfer: Transfer[Any], loop: asyncio.AbstractEventLoop) -> bool:
        if loop is not self._loop and not self._stopped:
            self._attach(loop)
        return self._queue is not None and self._queue.watch(transfer)

    def call_when_finished(
        self, transfer: Transfer[Any], loop: asyncio.AbstractEventLoop, callback: Callable[[], None]
    ) -> bool:
        """False if it has finished already. No task may wait for the same transfer."""
        if pending := self._watch(transfer, loop):
            self._callbacks[id(transfer)] = callback
        return pending

    def call_off(self, transfer: Transfer[Any]) -> None:
        self._callbacks.pop(id(transfer), None)

    def finishing(self, transfer: Transfer[Any]) -> asyncio.Future[None] | None:
        """A future for when a pending transfer has finished, or None if it has. Pass it to `forget` after."""
        loop = asyncio.get_running_loop()
        if not self._watch(transfer, loop):
            return None
        future = loop.create_future()
        self._waiting.setdefault(id(transfer), []).append(future)
        return future

    def forget(self, transfer: Transfer[Any], future: asyncio.Future[None]) -> bool:
        """Returns whether another task still waits for the transfer."""
        futures = self._waiting.get(id(transfer), [])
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
        loop.add_reader(self._backlog, wake, self._accepting)
        try:
            await future
        finally:
            self._accepting.remove(future)
            if not self._accepting and self._loop is loop:
                loop.remove_reader(self._backlog)

    def stop(self) -> None:
        """Lets go of the descriptors, which must come before they close. Every waiter looks again."""
        self._stopped = True
        if self._loop is not None and not self._loop.is_closed():
            wake([*self._accepting, *itertools.chain.from_iterable(self._waiting.values())])
            for callback in self._callbacks.values():
                self._loop.call_soon(callback)
        self._waiting.clear()
        self._callbacks.clear()
        self._detach()
        self._queue = None

    def stop_then(self, callback: Callable[[], None]) -> None:
        """For a finalizer, which may run in any thread."""
        loop = self._loop
        if self.endpoint.is_inherited():
            return
        if loop is None or loop.is_closed():
            callback()
            return

        def finish() -> None:
            self.stop()
            callback()

        loop.call_soon_threadsafe(finish)
