"""The asyncio interface to one peer. `mrc.Connection` documents each call."""

import asyncio
from typing import Any, Self, overload

from mrc import _transport
from mrc._errors import Error, raise_or_note
from mrc._transport import (
    AnyTag,
    ConnectionStats,
    Notification,
    RemoteRegion,
    Timeout,
    no_such_region,
    seconds,
    start_close,
    start_lookup,
    start_notification,
)
from mrc.aio._reactor import Reactor
from mrc.aio._receive import Receive, Receives
from mrc.aio._transfer import Transfer, answer, within

INTERRUPTS = (KeyboardInterrupt, asyncio.CancelledError, GeneratorExit)


class Connection:
    """From `Endpoint.connect` or `Endpoint.accept`."""

    def __init__(self, reactor: Reactor, connection: _transport.Connection) -> None:
        self._reactor = reactor
        self._connection = connection
        self._receives = Receives(connection)

    @property
    def peer(self) -> str:
        return self._connection.peer

    async def region(self, name: str, timeout: Timeout = 10.0) -> RemoteRegion:
        missing = no_such_region(self._connection, name, timeout)
        return await within(timeout, answer(self._reactor, start_lookup(self._connection, name)), missing)

    def write(
        self, source: Any, remote: RemoteRegion, *, offset: int = 0, notify: int | bytes | None = None
    ) -> Transfer[None]:
        return Transfer(self._reactor, self._connection.write(source, remote, offset=offset, notify=notify))

    def read(self, remote: RemoteRegion, into: Any, *, offset: int = 0) -> Transfer[None]:
        return Transfer(self._reactor, self._connection.read(remote, into, offset=offset))

    def write_blocks(
        self,
        source: Any,
        remote: RemoteRegion,
        source_ids: Any,
        target_ids: Any,
        block_size: int,
        *,
        notify: int | bytes | None = None,
    ) -> Transfer[None]:
        ids = (source_ids, target_ids, block_size)
        return Transfer(self._reactor, self._connection.write_blocks(source, remote, *ids, notify=notify))

    def read_blocks(
        self, remote: RemoteRegion, into: Any, source_ids: Any, target_ids: Any, block_size: int
    ) -> Transfer[None]:
        return Transfer(
            self._reactor, self._connection.read_blocks(remote, into, source_ids, target_ids, block_size)
        )

    async def notification(self, timeout: Timeout = None) -> Notification:
        late = TimeoutError(f"no notification from {self.peer} within {seconds(timeout):g} s")
        return await within(timeout, answer(self._reactor, start_notification(self._connection)), late)

    def send(self, data: Any, tag: int = 0) -> Transfer[None]:
        return Transfer(self._reactor, self._connection.send(data, tag))

    @overload
    def recv(self, into: None = None, tag: int | AnyTag = 0) -> Transfer[bytes]: ...
    @overload
    def recv(self, into: object, tag: int | AnyTag = 0) -> Transfer[int]: ...
    def recv(self, into: object = None, tag: int | AnyTag = 0) -> Transfer[Any]:
        return Receive(self._reactor, self._receives, into, tag)

    def stats(self) -> ConnectionStats:
        return self._connection.stats()

    async def close(self) -> None:
        if self._reactor.endpoint.is_inherited():
            return
        try:
            await answer(self._reactor, start_close(self._connection))
        except Error:
            raise
        except BaseException:
            self.abort()
            raise
        finally:
            self._reactor.endpoint.sweep_if_cheap()

    def abort(self) -> None:
        self._connection.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        try:
            self.abort() if isinstance(in_flight, INTERRUPTS) else await self.close()
        except Error as error:
            raise_or_note(error, in_flight)

    def __repr__(self) -> str:
        return f"<mrc.aio.Connection to {self.peer}>"
