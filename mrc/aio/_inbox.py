"""The receiving half of a stream. It calls back, since waking a task costs a turn of the loop."""

import asyncio
import contextvars
import functools
from collections.abc import Callable

from mrc import _transport
from mrc.aio._connection import Connection


class Inbox:
    """`read` is called soon, and after that once for each `take` that finds nothing and each `read_soon`."""

    def __init__(self, connection: Connection, read: Callable[[], None]) -> None:
        self._connection, self._reactor = connection._connection, connection._reactor
        self._loop = asyncio.get_running_loop()
        self._read: Callable[[], None] | None = functools.partial(contextvars.copy_context().run, read)
        self._receive: _transport.Receive[bytes] | None = None
        # The reactor outlives its loop. That cancels its tasks as it ends, which is when to let go.
        self._lifetime = self._loop.create_task(asyncio.Event().wait())
        self._lifetime.add_done_callback(self.close)
        self.read_soon()

    def _call(self) -> None:
        if self._read:
            self._read()

    def read_soon(self) -> None:
        self._loop.call_soon(self._call)

    def take(self) -> bytes | None:
        """The next message, if it has come. Raises the error that has ended the connection."""
        receive = self._receive
        if receive is None:
            receive = self._receive = self._connection.recv()  # type: ignore[assignment]
        assert receive and self._read
        if not receive.poll():
            if self._reactor.call_when_finished(receive, self._loop, self._read):
                return None
            if not receive.poll():  # the endpoint is about to close
                self.read_soon()
                return None
        self._receive = None
        return receive.wait()

    def close(self, _: object = None) -> None:
        if self._receive is not None:
            self._reactor.call_off(self._receive)
        self._read = self._receive = None
        self._lifetime.remove_done_callback(self.close)
        self._lifetime.cancel()
