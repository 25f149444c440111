"""A listening endpoint as an `asyncio.AbstractServer`."""

import asyncio
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from mrc._errors import Error
from mrc.aio._connection import Connection
from mrc.aio._endpoint import Endpoint
from mrc.aio._stream import StreamTransport, socket_address

_running: set[asyncio.Task[None]] = set()  # a server goes on even if the program drops it


async def local_addresses(host: str | Sequence[str] | None) -> list[str]:
    """Those of this machine that the names stand for; none for a wildcard."""
    names = [host] if isinstance(host, str) else host or [""]
    if {"", "0.0.0.0", "::"} & set(names):
        return []
    loop = asyncio.get_running_loop()
    found: dict[str, None] = {}
    for name in names:
        errors = []
        candidates = await loop.getaddrinfo(name, 0, type=socket.SOCK_DGRAM)
        for family, kind, _, _, address in candidates:
            try:
                with socket.socket(family, kind) as probe:
                    probe.bind(address)
                found[str(address[0])] = None
            except OSError as error:
                errors.append(OSError(error.errno, f"cannot listen on {address[0]}: {error.strerror}"))
        if len(errors) == len(candidates):
            raise errors[0]
    return list(found)


class Listening:
    """Stands in for a socket in `Server.sockets`, where programs look for their port."""

    def __init__(self, host: str, port: int) -> None:
        self.family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._name = socket_address(host, port)

    def getsockname(self) -> tuple[Any, ...]:
        return self._name


class Server(asyncio.AbstractServer):
    """From `start_server` or `create_server`. Once closed, it keeps its port until its streams have ended."""

    def __init__(
        self, endpoint: Endpoint, hosts: list[str], factory: Callable[[], asyncio.BaseProtocol]
    ) -> None:
        self.endpoint = endpoint
        self.sockets = tuple(Listening(host, endpoint.port) for host in hosts)
        self._loop, self._factory = asyncio.get_running_loop(), factory
        self._streams: dict[Connection, StreamTransport] = {}
        self._started, self._closed, self._emptied = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._task = self._loop.create_task(self._run())
        _running.add(self._task)
        self._task.add_done_callback(_running.discard)

    async def _run(self) -> None:
        accepting = self._loop.create_task(self._accept())
        try:
            await self._emptied.wait()
        finally:
            accepting.cancel()
        with suppress(Error):  # each stream has reported its own end
            await self.endpoint.close()

    async def _accept(self) -> None:
        await self._started.wait()
        with suppress(Error):  # the endpoint is closed
            while True:
                self._serve(await self.endpoint.accept())

    def _serve(self, connection: Connection) -> None:
        if self._closed.is_set():
            return connection.abort()
        try:
            stream = StreamTransport(
                connection, self.endpoint.port, self._factory(), lambda: self._forget(connection)
            )
        except Exception as error:
            connection.abort()
            message = "Error on transport creation for incoming connection"
            return self._loop.call_exception_handler({"message": message, "exception": error})
        self._streams[connection] = stream
        stream.start()

    def _forget(self, connection: Connection) -> None:
        del self._streams[connection]
        if self._closed.is_set() and not self._streams:
            self._emptied.set()

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self._loop

    def is_serving(self) -> bool:
        return self._started.is_set() and not self._closed.is_set()

    async def start_serving(self) -> None:
        self._started.set()

    async def serve_forever(self) -> None:
        if self._closed.is_set():
            raise RuntimeError(f"server {self!r} is closed")
        await self.start_serving()
        try:
            await self._closed.wait()
        finally:
            self.close()
        raise asyncio.CancelledError

    def close(self) -> None:
        self.sockets = ()
        self._closed.set()
        if not self._streams:
            self._emptied.set()

    def close_clients(self) -> None:
        for stream in self._streams.values():
            stream.close()

    def abort_clients(self) -> None:
        for stream in self._streams.values():
            stream.abort()

    async def wait_closed(self) -> None:
        """As this Python's own server does: only from 3.12 does it wait for open streams."""
        if sys.version_info >= (3, 12) or not (self._closed.is_set() and self._streams):
            await asyncio.wait([self._task])

    def __repr__(self) -> str:
        return f"<mrc.aio.Server on port {self.endpoint.port}>"
