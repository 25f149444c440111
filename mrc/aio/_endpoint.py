"""The asyncio endpoint. `mrc.Endpoint` documents each call."""

import asyncio
import functools
from collections.abc import Callable
from typing import Self

from mrc._errors import Error, raise_or_note
from mrc._transport import Address, BaseEndpoint, Timeout
from mrc.aio._connection import INTERRUPTS, Connection
from mrc.aio._reactor import Reactor
from mrc.aio._transfer import answer, within

_FIRST_LOOK, _LONGEST_LOOK = 0.0005, 0.02


class Endpoint(BaseEndpoint):
    """Takes the arguments of `mrc.Endpoint`. It can be made outside a loop, and is used on one at a time."""

    _BLOCKING = False

    @functools.cached_property
    def _reactor(self) -> Reactor:
        return Reactor(self._handle)

    def _finalizer(self) -> Callable[[], None]:
        return functools.partial(self._reactor.stop_then, self._service.close_soon)

    async def connect(self, address: Address, timeout: Timeout = 10.0, *, retry: bool = False) -> Connection:
        dial = self._dial(address, timeout, retry)
        try:
            if not dial.started.done():
                try:
                    await asyncio.wait_for(asyncio.wrap_future(dial.started), dial.time_left())
                except TimeoutError:
                    raise dial.unresolved() from None
            return Connection(self._reactor, await answer(self._reactor, dial.started.result()))
        except BaseException:
            dial.abandon()
            raise

    async def accept(self, timeout: Timeout = None) -> Connection:
        late = self._nobody_came(timeout)
        return await within(timeout, self._next_connection(), late)

    async def _next_connection(self) -> Connection:
        while (connection := self._take_from_backlog(0)) is None:
            await self._reactor.backlog()
        return Connection(self._reactor, connection)

    async def close(self) -> None:
        if self._handle.is_inherited():
            return
        try:
            pause = _FIRST_LOOK
            while not self._handle.shut_down():  # the library bounds this
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_LOOK)
        finally:
            lost = self._stop()
        if lost:
            raise lost

    def _stop(self) -> Exception | None:
        if not self._handle.is_inherited():
            self._reactor.stop()
        return self._service.close(abort=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        try:
            self._stop() if isinstance(in_flight, INTERRUPTS) else await self.close()
        except Error as error:
            raise_or_note(error, in_flight)
