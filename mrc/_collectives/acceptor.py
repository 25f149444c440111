"""The listening side of the connections between ranks."""

import contextlib
from typing import Any

from mrc import Connection, Endpoint, Transfer
from mrc._collectives import records, tags
from mrc._errors import Error
from mrc._transport import wait_any

_MAX_PENDING = 4096


class Acceptor:
    """Accepts connections and reads the record that opens each, so that a silent one holds up no other."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pending: list[tuple[Connection, bytearray, Transfer[int]]] = []

    def poll(self, **types: type) -> list[tuple[Connection, dict[str, Any]]]:
        """Those whose record has come, after a short wait. One that sends anything else is dropped."""
        with contextlib.suppress(TimeoutError):
            self._admit(self._endpoint.accept(timeout=0 if self._pending else 0.05))
        if self._pending:
            with contextlib.suppress(TimeoutError):
                wait_any([receive for _, _, receive in self._pending], 0.005)
        accepted = []
        for entry in [entry for entry in self._pending if entry[2].done()]:
            self._pending.remove(entry)
            connection, buffer, receive = entry
            try:
                accepted.append((connection, records.decode(buffer[: receive.wait()], **types)))
            except Error:
                connection.abort()
        return accepted

    def _admit(self, connection: Connection) -> None:
        if len(self._pending) == _MAX_PENDING:
            self._pending.pop(0)[0].abort()
        buffer = bytearray(records.MAX_SIZE)
        with contextlib.suppress(Error):
            self._pending.append((connection, buffer, connection.recv(into=buffer, tag=tags.HELLO)))
