"""The asyncio interface to one peer. `mrc.Connection` documents each call."""

import asyncio
from typing import Any, Self, overload

from mrc._connection import Notification, no_such_region
from mrc._errors import Error, raise_or_note
from mrc._link import Link
from mrc._native import lib
from mrc._region import RemoteRegion
from mrc._stats import ConnectionStats
from mrc._timeouts import Timeout, seconds
from mrc.aio._reactor import Reactor
from mrc.aio._receive import Receive, Receives
from mrc.aio._transfer import Transfer, ask, within

INTERRUPTS = (KeyboardInterrupt, asyncio.CancelledError, GeneratorExit)


class Connection:
    """From `Endpoint.connect` or `Endpoint.accept`."""

    def __init__(self, reactor: Reactor, link: Link) -> None:
        self._reactor = reactor
        self._link = link
        self._receives = Receives()

    @property
    def peer(self) -> str:
        return self._link.peer

    async def region(self, name: str, timeout: Timeout = 10.0) -> RemoteRegion:
        link, missing = self._link, no_such_region(self._link, name, timeout)
        return link.remote_region(
            await within(timeout, ask(self._reactor, link, lib.MRC_OP_LOOKUP, name), missing)
        )

    def write(
        self, source: Any, remote: RemoteRegion, *, offset: int = 0, notify: int | None = None
    ) -> Transfer[None]:
        return Transfer(self._reactor, self._link.write(source, remote, offset, notify))

    def read(self, remote: RemoteRegion, into: Any, *, offset: int = 0) -> Transfer[None]:
        return Transfer(self._reactor, self._link.read(remote, into, offset))

    def write_blocks(
        self,
        source: Any,
        remote: RemoteRegion,
        source_ids: Any,
        target_ids: Any,
        block_size: int,
        *,
        notify: int | None = None,
    ) -> Transfer[None]:
        ids = (source_ids, target_ids, block_size)
        return Transfer(self._reactor, self._link.write_blocks(source, remote, ids, notify))

    def read_blocks(
        self, remote: RemoteRegion, into: Any, source_ids: Any, target_ids: Any, block_size: int
    ) -> Transfer[None]:
        return Transfer(
            self._reactor, self._link.read_blocks(remote, into, (source_ids, target_ids, block_size))
        )

    async def notification(self, timeout: Timeout = None) -> Notification:
        late = TimeoutError(f"no notification from {self.peer} within {seconds(timeout):g} s")
        op = await within(timeout, ask(self._reactor, self._link, lib.MRC_OP_NOTIFICATION), late)
        return Notification(op.value, op.size)

    def send(self, data: Any, tag: int = 0) -> Transfer[None]:
        return Transfer(self._reactor, self._link.send(data, tag))

    @overload
    def recv(self, into: None = None, tag: int = 0) -> Transfer[bytes]: ...
    @overload
    def recv(self, into: object, tag: int = 0) -> Transfer[int]: ...
    def recv(self, into: object = None, tag: int = 0) -> Transfer[Any]:
        return Receive(self._reactor, self._link, self._receives, into, tag)

    def stats(self) -> ConnectionStats:
        return self._link.stats()

    async def close(self) -> None:
        if self._link.engine.is_inherited():
            return
        try:
            self._link.start_closing(self._link.engine.peer_timeout)
            await ask(self._reactor, self._link, lib.MRC_OP_ENDED)
        except BaseException:
            self.abort()
            raise
        self._link.finish_closing()

    def abort(self) -> None:
        self._link.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        try:
            self.abort() if isinstance(in_flight, INTERRUPTS) else await self.close()
        except Error as error:
            raise_or_note(error, in_flight)

    def __repr__(self) -> str:
        return f"<mrc.aio.Connection to {self.peer}>"
