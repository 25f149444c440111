"""A connection as an `asyncio.Transport`, which behaves as one over TCP does."""

import asyncio
import errno
import socket
from asyncio import constants, transports
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mrc._errors import ConnectionClosed, Error
from mrc.aio._connection import Connection
from mrc.aio._detours import host_of, note
from mrc.aio._inbox import Inbox
from mrc.aio._outbox import Outbox

_TURN = 32  # messages, after which the loop's other work gets its turn


def socket_address(host: str, port: int) -> tuple[Any, ...]:
    return (host, port, 0, 0) if ":" in host else (host, port)


def _local_host(peer: str) -> str:
    """A connection has many, found as it goes on. This is the one that TCP would have; no packet is sent."""
    with socket.socket(socket.AF_INET6 if ":" in peer else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        with suppress(OSError):
            probe.connect((peer, 1))
        return str(probe.getsockname()[0])


def _is_orderly(error: Exception) -> bool:
    return type(error) is ConnectionClosed


def _as_socket_error(error: Exception) -> OSError:
    """Protocols know what to do about these."""
    failure = OSError(errno.EPIPE if _is_orderly(error) else errno.ECONNRESET, str(error))
    failure.__cause__ = error.with_traceback(None)
    return failure


class StreamTransport(transports._FlowControlMixin):
    """asyncio's `sendfile` and `start_tls` need that base, the two flags and `_force_close`."""

    _sendfile_compatible = constants._SendfileMode.FALLBACK
    _start_tls_compatible = True
    _loop: asyncio.AbstractEventLoop
    _maybe_pause_protocol: Callable[[], None]
    _maybe_resume_protocol: Callable[[], None]

    def __init__(
        self,
        connection: Connection,
        port: int,
        protocol: asyncio.BaseProtocol,
        on_lost: Callable[[], None],
        *names: str,
    ) -> None:
        host, peer_port = host_of(connection), connection.peer.rpartition(":")[2]
        extra = {
            "peername": socket_address(host, int(peer_port)),
            "sockname": socket_address(_local_host(host), port),
            "mrc_connection": connection,
        }
        super().__init__(extra, asyncio.get_running_loop())
        self._connection, self._on_lost = connection, on_lost
        self._detours = [note(each, connection) for each in {host, *names}]
        self.set_protocol(protocol)
        self._outbox = Outbox(connection)
        self._unread: bytes | memoryview | None = None  # empty at the end of the stream
        self._is_held_up = False  # the reader has met a pause
        self._paused = self._closing = self._lost = False
        self._has_written = False  # since the reader last gave way
        self._has_dropped = False  # a write, as the peer had closed
        self._writer: asyncio.Task[None] | None = None
        self._inbox = Inbox(connection, self._read)

    def start(self) -> None:
        """In the step that made it."""
        try:
            self._protocol.connection_made(self)
        except Exception as error:
            self._protocol_failed(error, "connection_made")

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self._protocol  # type: ignore[no-any-return]

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol: Any = protocol
        self._is_buffered = isinstance(protocol, asyncio.BufferedProtocol)

    def is_closing(self) -> bool:
        return self._closing

    def is_reading(self) -> bool:
        return not (self._paused or self._closing)

    def pause_reading(self) -> None:
        self._paused = not self._closing

    def resume_reading(self) -> None:
        self._paused = False
        if self._is_held_up:
            self._is_held_up = False
            self._inbox.read_soon()

    def _read(self) -> None:
        """While closing it reads on and discards, or two ends that both close could wait for each other."""
        for _ in range(_TURN):
            if self._lost:
                return None
            try:
                if (data := self._unread) is None and (data := self._inbox.take()) is None:
                    return None
            except Error as error:
                if not _is_orderly(error) and not self._closing:
                    return self._force_close(_as_socket_error(error))
                data = b""
            if self._paused:
                self._unread, self._is_held_up = data, True
                return None
            try:
                if not data:
                    return None if self._closing or self._protocol.eof_received() else self.close()
                self._unread = None if self._closing else self._deliver(data) or None
            except Exception as error:
                return self._protocol_failed(error, "data_received" if data else "eof_received")
            if self._has_written:  # in a conversation, the program answers before the next receive is posted
                break
        self._has_written = False
        return self._inbox.read_soon()

    def _deliver(self, data: bytes | memoryview) -> bytes | memoryview:
        """Returns what is left."""
        if not self._is_buffered:
            self._protocol.data_received(bytes(data))
            return b""
        data = memoryview(data)
        with memoryview(self._protocol.get_buffer(len(data))) as given, given.cast("B") as room:
            if not (size := min(len(room), len(data))):
                raise RuntimeError("get_buffer() returned an empty buffer")
            room[:size] = data[:size]
        self._protocol.buffer_updated(size)
        return data[size:]

    def get_write_buffer_size(self) -> int:
        return self._outbox.nbytes

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if type(data) is not bytes:
            if not isinstance(data, bytes | bytearray | memoryview):
                raise TypeError(f"data argument must be a bytes-like object, not {type(data).__name__!r}")
            data = bytes(data)
        if self._outbox.ended or self._closing:
            if self._closing:
                return
            raise RuntimeError("Cannot call write() after write_eof()")
        if not data:
            return
        self._has_written = True
        try:
            self._outbox.write(data)
        except Error as error:
            return self._write_failed(error)
        if self._outbox.nbytes:
            self._start_writer()
            self._maybe_pause_protocol()

    def _write_failed(self, error: Error) -> None:
        """As with TCP, only the second write after the peer's close fails, so its last words can be read."""
        if _is_orderly(error) and not self._has_dropped and not self._outbox.nbytes:
            self._has_dropped = True
            self._outbox.clear()
        else:
            self._force_close(_as_socket_error(error))

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        if not self._closing:
            self._end()

    def _end(self) -> None:
        try:
            self._outbox.end()
        except Error as error:
            if self._outbox.nbytes or not (_is_orderly(error) or self._outbox.is_delivered):
                return self._force_close(_as_socket_error(error))
        self._start_writer()

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self.resume_reading()
            self._end()

    def _start_writer(self) -> None:
        if not self._lost and (self._writer is None or self._writer.done()):
            self._writer = self._loop.create_task(self._write())
            self._writer.add_done_callback(self._writer_ended)

    async def _write(self) -> None:
        outbox = self._outbox
        try:
            self._maybe_resume_protocol()
            while outbox.nbytes or (self._closing and not outbox.is_delivered):
                await outbox.advance()
                self._maybe_resume_protocol()
        except Error as error:
            if outbox.nbytes or not _is_orderly(error):
                return self._force_close(_as_socket_error(error))
        if self._closing:
            with suppress(Error):  # every byte has arrived, or the peer has closed too
                await outbox.deliver_end()
                await self._connection.close()
            self._lose(None)

    def _writer_ended(self, writer: asyncio.Task[None]) -> None:
        """Only a loop that is stopping cancels it. A kernel would still send what it had been given."""
        if writer.cancelled() and not self._lost:
            with suppress(Error):
                self._outbox.hand_over()
            if self._outbox.nbytes:
                self._force_close(ConnectionAbortedError(errno.ECONNABORTED, "the event loop is stopping"))
            elif self._closing:
                self._lose(None)

    def abort(self) -> None:
        self._force_close(None)

    def _protocol_failed(self, error: Exception, call: str) -> None:
        if not isinstance(error, OSError):
            message = f"Fatal error: protocol.{call}() call failed."
            self._loop.call_exception_handler(
                {"message": message, "exception": error, "transport": self, "protocol": self._protocol}
            )
        self._force_close(error)

    def _force_close(self, error: Exception | None) -> None:
        if not self._lost:
            self._connection.abort()
            self._lose(error)

    def _lose(self, error: Exception | None) -> None:
        if not self._lost:
            self._lost = self._closing = True
            self._outbox.clear()
            self._inbox.close()
            if self._writer is not None:
                self._writer.cancel()
            self._unread = self._writer = None
            while self._detours:
                self._detours.pop().discard(self._connection)
            self._loop.call_soon(self._tell_of_loss, error)

    def _tell_of_loss(self, error: Exception | None) -> None:
        try:
            self._protocol.connection_lost(error)
        finally:
            self._on_lost()
            self._protocol = None  # it refers to this, and a cycle would keep the endpoint open

    def __repr__(self) -> str:
        state = " closed" if self._lost else " closing" if self._closing else ""
        return f"<mrc.aio.StreamTransport{state} to {self.get_extra_info('peername')}>"
