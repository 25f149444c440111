"""Dask's comm interface, on mrc's streams."""

import asyncio
import ipaddress
import logging
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import dask
from distributed.comm import core
from distributed.comm.addressing import get_address_host, parse_host_port, unparse_host_port
from distributed.comm.tcp import BaseTCPBackend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_ip, ensure_memoryview, get_ip
from distributed.worker import Worker

import mrc.aio
from mrc.dask._frames import Frames

_log = logging.getLogger("mrc")


def _address(host: str, port: int, *_: object) -> str:
    return f"mrc://{unparse_host_port(host, port)}"


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments.get("require_encryption"):
        raise RuntimeError("Dask's configuration requires TLS, which mrc:// does not use; it has its own key")
    return {"peer_timeout": dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))}


def _close_dropped(loop: asyncio.AbstractEventLoop, frames: Frames) -> None:
    with suppress(RuntimeError):  # the loop is closed
        loop.call_soon_threadsafe(frames.close)


class Comm(core.Comm):
    def __init__(self, frames: Frames, peer: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._frames, self._loop = frames, asyncio.get_running_loop()
        self._local_addr = _address(*frames.transport.get_extra_info("sockname"))  # Dask reads these two
        self._peer_addr = peer
        self._shard = dask.utils.parse_bytes(dask.config.get("distributed.comm.shard"))
        weakref.finalize(self, _close_dropped, self._loop, frames).atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    def _closed_error(self) -> core.CommClosedError:
        return core.CommClosedError(f"in {self}: {self._frames.error or 'the stream is closed'}")

    async def read(self, deserializers: Any = None) -> Any:
        try:
            frames = await self._frames.read()
        except BaseException:  # or the next request would get this one's answer
            self.abort()
            raise
        if frames is None:
            raise self._closed_error()
        return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)

    async def write(self, msg: Any, serializers: Any = None, on_error: str | None = "message") -> int:
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options},
            frame_split_size=self._shard,
        )
        if self._frames.is_closing:
            raise self._closed_error()
        return self._frames.write([ensure_memoryview(frame) for frame in frames])

    async def close(self) -> None:
        self._frames.close()
        await self._frames.wait_closed()

    def abort(self) -> None:
        """Dask calls this from finalizers too, on any thread."""
        if asyncio._get_running_loop() is self._loop:
            self._frames.abort()
        else:
            _close_dropped(self._loop, self._frames)

    def closed(self) -> bool:
        return self._frames.is_closing and not self._frames.has_unread


class Connector(core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Comm:
        _, frames = await mrc.aio.create_connection(Frames, *parse_host_port(address), **_options(arguments))
        return Comm(frames, f"mrc://{address}", deserialize)


def _host_facing_scheduler(handler: object) -> str | None:
    """A worker says which address to announce only to the protocols that Dask ships."""
    worker = getattr(handler, "__self__", None)
    return get_ip(get_address_host(worker.scheduler.address)) if isinstance(worker, Worker) else None


class Listener(core.BaseListener):
    prefix = "mrc://"  # a worker reads this

    def __init__(
        self,
        address: str,
        handler: Callable[[Comm], Awaitable[None]],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **arguments: Any,
    ) -> None:
        super().__init__()
        self._options = _options(arguments)
        self._host, self._port = parse_host_port(address, default_port)
        self._handler, self._default_host = handler, default_host or _host_facing_scheduler(handler)
        self._deserialize, self._allow_offload = deserialize, allow_offload
        self._server: mrc.aio.Server | None = None
        self._handlers: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """Dask gives a worker one address, but the point is to use them all. Only loopback is a fence."""
        self._host = ensure_ip(self._host) if self._host else "0.0.0.0"
        fence = self._host if ipaddress.ip_address(self._host).is_loopback else None
        self._server = await mrc.aio.create_server(
            lambda: Frames(self._accept), fence, self._port, **self._options
        )
        self._port = self._server.endpoint.port

    def _accept(self, frames: Frames) -> None:
        comm = Comm(frames, _address(*frames.transport.get_extra_info("peername")), self._deserialize)
        comm.allow_offload = self._allow_offload
        self._handlers.add(task := asyncio.create_task(self._handle(comm)))
        task.add_done_callback(self._handlers.discard)

    async def _handle(self, comm: Comm) -> None:
        if self._server is None:
            return comm.abort()
        try:
            await self.on_connection(comm)
        except core.CommClosedError:
            return _log.info("%s closed before Dask's handshake", comm.peer_address)
        await self._handler(comm)

    def stop(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            server.close()

    @property
    def listen_address(self) -> str:
        return _address(self._host, self._port)

    @property
    def contact_address(self) -> str:
        return _address(ensure_concrete_host(self._host, default_host=self._default_host), self._port)


class Backend(BaseTCPBackend):
    """Addresses are those of TCP."""

    _connector_class = Connector
    _listener_class = Listener
