"""Awaitable handles for posted work."""

import asyncio
import math
import time
import types
from collections.abc import Awaitable, Coroutine, Generator
from typing import Any, TypeVar

from mrc import _transport
from mrc._transport import Timeout, is_pending, not_done, seconds
from mrc.aio._reactor import Reactor, wake

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


async def within(timeout: Timeout, work: Awaitable[T], error: TimeoutError) -> T:
    duration = seconds(timeout)
    try:
        async with asyncio.timeout(None if duration == math.inf else duration):
            return await work
    except TimeoutError:
        raise error from None


async def answer(reactor: Reactor, query: _transport.Transfer[T]) -> T:
    """Awaits an operation that has no handle. If the task is cancelled, what it had taken goes back."""
    try:
        while is_pending(query) and (future := reactor.finishing(query)):
            await future
    except BaseException:
        query.cancel()
        raise
    return query.wait()


@types.coroutine
def _run(steps: Generator[Any, None, T]) -> Generator[Any, None, T]:
    return (yield from steps)


class Transfer(Coroutine[Any, Any, T_co]):
    """Work under way. Await it, any number of times, or make a task of it; it carries on if dropped."""

    __slots__ = ("__weakref__", "_reactor", "_steps", "_transfer")

    def __init__(self, reactor: Reactor, transfer: _transport.Transfer[T_co]) -> None:
        self._reactor = reactor
        self._transfer = transfer
        self._steps: Generator[Any, Any, T_co] | None = None

    def done(self) -> bool:
        return self._transfer.done()

    def cancel(self) -> bool:
        """As `mrc.Transfer.cancel`."""
        return self._transfer.cancel()

    def withdraw(self) -> bool:
        """As `mrc.Transfer.withdraw`."""
        return self._transfer.withdraw()

    @property
    def tag(self) -> int:
        return self._transfer.tag

    async def wait(self, timeout: Timeout = None) -> T_co:
        """The result. A TimeoutError ends the wait, not the work."""
        try:
            return await _run(self._wait(seconds(timeout)))
        finally:
            del self  # a traceback must not keep a receive in the way of the caller's next one

    def __await__(self) -> Generator[Any, None, T_co]:
        return self._wait(math.inf)

    def _wait(self, duration: float) -> Generator[Any, None, T_co]:
        deadline = time.monotonic() + duration
        while future := self._sleep():
            timer = None
            if duration != math.inf:
                timer = future.get_loop().call_later(deadline - time.monotonic(), wake, [future])
            try:
                yield from future
            except BaseException:
                if not self._woken(future):
                    self._given_up()
                del self
                raise
            finally:
                if timer is not None:
                    timer.cancel()
            self._woken(future)
            if timer is not None and time.monotonic() >= deadline and is_pending(self._transfer):
                self._timed_out()
                late = not_done(self._transfer, duration).args
                del self
                raise TimeoutError(*late)
        return self._transfer.wait()

    def _sleep(self) -> asyncio.Future[None] | None:
        """What to wait on, or None once the result is there."""
        return self._watch() if is_pending(self._transfer) else None

    def _watch(self) -> asyncio.Future[None] | None:
        """The same, but it takes no result."""
        return self._reactor.finishing(self._transfer)

    def _woken(self, future: asyncio.Future[None]) -> bool:
        """Returns whether another task still waits."""
        return self._reactor.forget(self._transfer, future)

    def _timed_out(self) -> None:
        """A wait has ended without this."""

    def _given_up(self) -> None:
        """The last task that awaited this was cancelled."""

    def send(self, value: Any, /) -> Any:
        if self._steps is None:
            self._steps = self.__await__()
        return self._step(self._steps.send, value)

    def throw(self, kind: Any, value: Any = None, traceback: Any = None, /) -> Any:
        error = kind if value is None else value
        try:
            if self._steps is None:
                self._given_up()
                raise error
            return self._step(self._steps.throw, error)
        finally:
            del self, kind, value, error  # the error's traceback must not keep a dropped receive alive

    def _step(self, advance: Any, argument: Any) -> Any:
        try:
            return advance(argument)
        except BaseException:
            self._steps = None
            del self, argument
            raise

    def close(self) -> None:
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()

    def __repr__(self) -> str:
        return repr(self._transfer).replace("mrc.", "mrc.aio.", 1)
