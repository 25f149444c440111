"""asyncio's four ways to make streams. Keywords that asyncio does not have are options of `Endpoint`."""

import asyncio
import errno
import os
import weakref
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeVar

from mrc._errors import ConnectError
from mrc.aio._detours import connect
from mrc.aio._endpoint import Endpoint
from mrc.aio._pacing import turn_to_dial
from mrc.aio._server import Server, local_addresses
from mrc.aio._stream import StreamTransport
from mrc.aio._tls import Tls

ProtocolT = TypeVar("ProtocolT", bound=asyncio.BaseProtocol)

_LIMIT = 1 << 16
_KEPT_SECONDS = 5.0
_ABOUT_TCP = "all_errors backlog family flags happy_eyeballs_delay interleave keep_alive proto reuse_address"

# An endpoint has many sockets, so the streams that one loop dials share it.
_diallers = weakref.WeakValueDictionary[Hashable, Endpoint]()


def _endpoint_options(keywords: dict[str, Any]) -> dict[str, Any]:
    for name in "sock", "local_addr", "reuse_port":
        if keywords.pop(name, None):
            raise ValueError(f"mrc has no {name}; an endpoint owns its sockets, and takes `interfaces`")
    return {name: value for name, value in keywords.items() if name not in _ABOUT_TCP.split()}


def _dialler(options: dict[str, Any]) -> Endpoint:
    loop = asyncio.get_running_loop()
    key = weakref.ref(loop), os.stat("/proc/thread-self/ns/net").st_ino, repr(sorted(options.items()))
    endpoint = _diallers.get(key) or _diallers.setdefault(key, Endpoint(**options))
    loop.call_later(_KEPT_SECONDS, id, endpoint)  # for the next stream, should this one be brief
    return endpoint


async def create_connection(
    protocol_factory: Callable[[], ProtocolT], host: str, port: int | str, **keywords: Any
) -> tuple[asyncio.Transport, ProtocolT]:
    """As `loop.create_connection`."""
    tls = Tls.take(keywords, host)
    endpoint = _dialler(_endpoint_options(keywords))
    try:
        async with turn_to_dial(endpoint, host, int(port)):
            connection = await connect(endpoint, host, int(port))
    except ConnectError as error:
        raise ConnectionRefusedError(errno.ECONNREFUSED, str(error)) from error
    try:
        protocol = protocol_factory()
        secured = asyncio.get_running_loop().create_future() if tls else None
        outer = tls.around(protocol, secured) if tls else protocol
        transport = StreamTransport(connection, endpoint.port, outer, lambda: None, host)
        inner = Tls.transport_of(outer) if tls else transport
        transport.start()
        if secured:
            await secured
    except BaseException:
        connection.abort()
        raise
    return inner, protocol


async def create_server(
    protocol_factory: Callable[[], asyncio.BaseProtocol],
    host: str | Sequence[str] | None = None,
    port: int | str | None = None,
    *,
    start_serving: bool = True,
    **keywords: Any,
) -> Server:
    """As `loop.create_server`. With a host, only that address carries data."""
    tls, options = Tls.take(keywords, None), _endpoint_options(keywords)
    if addresses := await local_addresses(host):
        if options.get("interfaces") is not None:
            raise ValueError("give a host or `interfaces`, not both")
        options["interfaces"] = addresses
    factory = (lambda: tls.around(protocol_factory(), None)) if tls else protocol_factory
    server = Server(Endpoint(int(port or 0), **options), addresses or ["0.0.0.0"], factory)
    if start_serving:
        await server.start_serving()
    return server


async def open_connection(
    host: str, port: int | str, *, limit: int = _LIMIT, **keywords: Any
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """As `asyncio.open_connection`."""
    reader = asyncio.StreamReader(limit)
    transport, protocol = await create_connection(
        lambda: asyncio.StreamReaderProtocol(reader), host, port, **keywords
    )
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


async def start_server(
    client_connected_cb: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None],
    host: str | Sequence[str] | None = None,
    port: int | str | None = None,
    *,
    limit: int = _LIMIT,
    **keywords: Any,
) -> Server:
    """As `asyncio.start_server`."""

    def factory() -> asyncio.StreamReaderProtocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(limit), client_connected_cb)

    return await create_server(factory, host, port, **keywords)
