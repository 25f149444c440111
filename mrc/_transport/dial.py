"""Starts a connection without blocking."""

import operator
import threading
import time
from concurrent.futures import Future
from typing import TypeAlias

from mrc._errors import ConnectError
from mrc._transport.connection import Connection
from mrc._transport.handle import EndpointHandle
from mrc._transport.native import OK, check, encode, ffi, lib
from mrc._transport.timeouts import Timeout, nanoseconds, seconds
from mrc._transport.transfer import Query

Address: TypeAlias = str | tuple[str, int]


def _as_text(address: Address) -> str:
    if isinstance(address, str):
        return address
    if not isinstance(address, tuple | list) or len(address) != 2:
        raise TypeError(f'an address is "host:port" or a (host, port) pair, not {address!r}')
    host, port = str(address[0]).strip("[]"), operator.index(address[1])
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _abort(started: Future[Query[Connection]]) -> None:
    if started.exception() is None:
        started.result().abort()


class Dial:
    """`started` gives the wait for the connection. The resolver obeys neither timeouts nor Ctrl-C, so an
    address with a name is dialled from a thread that can be left."""

    def __init__(
        self,
        owner: object,
        endpoint: EndpointHandle,
        address: Address,
        timeout: Timeout,
        *,
        retry: bool,
        blocking: bool,
    ) -> None:
        self._owner, self._endpoint, self._blocking = owner, endpoint, blocking
        self._verb = lib.mrc_connect_retrying if retry else lib.mrc_connect
        self._address = _as_text(address)
        self._deadline = time.monotonic() + seconds(timeout)
        self.started: Future[Query[Connection]] = Future()
        self.started.set_running_or_notify_cancel()
        if check(lib.mrc_check_address(encode(self._address))) == OK:
            self.started.set_result(self._connect())
        else:
            threading.Thread(target=self._resolve_and_connect, name="mrc-resolver", daemon=True).start()

    def time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def unresolved(self) -> ConnectError:
        return ConnectError(f"cannot connect to {self._address}: the name did not resolve in time")

    def abandon(self) -> None:
        self.started.add_done_callback(_abort)

    def _resolve_and_connect(self) -> None:
        try:
            self.started.set_result(self._connect())
        except Exception as error:
            self.started.set_exception(error)

    def _connect(self) -> Query[Connection]:
        endpoint, made = self._endpoint, ffi.new("mrc_connection **")
        connection = Connection(self._owner, endpoint, blocking=self._blocking)
        query = Query(connection, lambda _: connection)
        arguments = endpoint.pointer, encode(self._address), nanoseconds(self.time_left()), made
        try:
            query.post(self._verb, *arguments)
        finally:
            if made[0]:
                connection._adopt(made[0])
        return query
