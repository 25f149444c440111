"""Awaitable handles for posted work."""

import asyncio
import math
from collections.abc import Awaitable, Coroutine, Generator
from typing import Any, TypeVar

from mrc import _operation
from mrc._link import Link
from mrc._native import PENDING, CData
from mrc._timeouts import Timeout, seconds
from mrc.aio._reactor import Reactor

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


async def within(timeout: Timeout, work: Awaitable[T], error: TimeoutError) -> T:
    duration = seconds(timeout)
    try:
        async with asyncio.timeout(None if duration == math.inf else duration):
            return await work
    except TimeoutError:
        raise error from None


async def ask(reactor: Reactor, link: Link, kind: int, name: str | None = None) -> CData:
    """Posts a question and awaits it. If the task is cancelled, what it had taken goes back."""
    op, memory = link.question(kind, name)
    try:
        link.post(op, memory)
        while op.status == PENDING and (future := reactor.finishing(link, op)):
            await future
    except BaseException:
        link.withdraw(op)
        raise
    return link.answered(op)


class Transfer(Coroutine[Any, Any, T_co]):
    """Work under way. Await it, any number of times, or make a task of it; it carries on if dropped."""

    __slots__ = ("_reactor", "_steps", "_transfer")

    def __init__(self, reactor: Reactor, transfer: _operation.Transfer[T_co]) -> None:
        self._reactor = reactor
        self._transfer = transfer
        self._steps: Generator[Any, Any, T_co] | None = None

    def done(self) -> bool:
        return self._transfer.done()

    def cancel(self) -> bool:
        """As `mrc.Transfer.cancel`."""
        return self._transfer.cancel()

    async def wait(self, timeout: Timeout = None) -> T_co:
        """The result. A TimeoutError ends the wait, not the work."""
        link, duration = self._transfer._link, seconds(timeout)
        return await within(duration, self, link.not_done(self._transfer._op, duration))

    def __await__(self) -> Generator[Any, None, T_co]:
        transfer = self._transfer
        op = transfer._op
        while op.status == PENDING and (future := self._reactor.finishing(transfer._link, op)):
            try:
                yield from future
            except BaseException:
                if not self._reactor.forget(op, future):
                    self._given_up()
                raise
        return transfer.wait()

    def _given_up(self) -> None:
        """The last task that awaited this was cancelled."""

    def send(self, value: Any, /) -> Any:
        if self._steps is None:
            self._steps = self.__await__()
        return self._step(self._steps.send, value)

    def throw(self, kind: Any, value: Any = None, traceback: Any = None, /) -> Any:
        error = kind if value is None else value
        if self._steps is None:
            self._given_up()
            raise error
        return self._step(self._steps.throw, error)

    def _step(self, advance: Any, argument: Any) -> Any:
        try:
            return advance(argument)
        except BaseException:
            self._steps = None
            raise

    def close(self) -> None:
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()

    def __repr__(self) -> str:
        return repr(self._transfer).replace("mrc.", "mrc.aio.", 1)


class Receive(Transfer[T_co]):
    """Cancelling its task puts the message back for any receive to take. Awaiting it again posts it anew."""

    __slots__ = ("_into", "_tag", "_withdrawn")

    def __init__(self, reactor: Reactor, link: Link, into: object, tag: int) -> None:
        self._reactor = reactor
        self._transfer = link.recv(into, tag)
        self._steps = None
        self._into = into
        self._tag = tag
        self._withdrawn = False

    def _given_up(self) -> None:
        self._withdrawn = self._withdrawn or (self._transfer._op.status >= 0 and self._transfer.cancel())

    def _post_again(self) -> None:
        self._transfer = self._transfer._link.recv(self._into, self._tag)
        self._withdrawn = False

    def done(self) -> bool:
        return not self._withdrawn and self._transfer.done()

    def cancel(self) -> bool:
        self._withdrawn = False
        return self._transfer.cancel()

    def __await__(self) -> Generator[Any, None, T_co]:
        if self._withdrawn:
            self._post_again()
        return Transfer.__await__(self)
