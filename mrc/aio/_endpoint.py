"""The asyncio endpoint. `mrc.Endpoint` documents each call."""

import asyncio
import functools
from collections.abc import Callable
from typing import Self

from mrc._address import Address, resolve
from mrc._dial import ROUTE_RETRY, Dial
from mrc._endpoint import BaseEndpoint
from mrc._errors import Error, raise_or_note
from mrc._native import lib
from mrc._timeouts import Timeout
from mrc.aio._connection import INTERRUPTS, Connection
from mrc.aio._reactor import Reactor
from mrc.aio._transfer import ask, within

_FIRST_LOOK, _LONGEST_LOOK = 0.0005, 0.02


class Endpoint(BaseEndpoint):
    """Takes the arguments of `mrc.Endpoint`. It can be made outside a loop, and is used on one at a time."""

    _BLOCKING = False

    @functools.cached_property
    def _reactor(self) -> Reactor:
        return Reactor(self._engine)

    def _finalizer(self) -> Callable[[], None]:
        return functools.partial(self._reactor.stop_then, self._service.close_soon)

    async def connect(self, address: Address, timeout: Timeout = 10.0) -> Connection:
        dial, targets = Dial(self._engine, address, timeout), resolve(address)
        if not targets.done():
            resolving = asyncio.wrap_future(targets)
            try:
                await asyncio.wait_for(resolving, dial.time_left())
            except TimeoutError:
                raise dial.unresolved() from None
        while (link := dial.start(self, targets.result(), blocking=False)) is None:
            await asyncio.sleep(min(ROUTE_RETRY, dial.time_left()))
        try:
            await ask(self._reactor, link, lib.MRC_OP_OPENED)
        except Error:
            raise dial.failed(link) from None
        except BaseException:
            link.abort()
            raise
        link.identify()
        return Connection(self._reactor, link)

    async def accept(self, timeout: Timeout = None) -> Connection:
        late = self._nobody_came(timeout)
        return await within(timeout, self._next_connection(), late)

    async def _next_connection(self) -> Connection:
        while (link := self._take_from_backlog()) is None:
            await self._reactor.backlog()
        return Connection(self._reactor, link)

    async def close(self) -> None:
        engine = self._engine
        if engine.is_inherited():
            return
        try:
            engine.start_closing(engine.peer_timeout)
            pause = _FIRST_LOOK
            while not engine.is_quiet():  # the engine bounds this
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_LOOK)
        finally:
            lost = self._stop()
        if lost:
            raise lost

    def _stop(self) -> Error | None:
        if not self._engine.is_inherited():
            self._reactor.stop()
        return self._service.close(0)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        try:
            self._stop() if isinstance(in_flight, INTERRUPTS) else await self.close()
        except Error as error:
            raise_or_note(error, in_flight)
