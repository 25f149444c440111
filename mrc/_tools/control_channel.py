"""How clients talk to `mrc-perf -s`: dataclasses as tagged JSON messages on an mrc connection.

Whatever arrives is checked against its type. A class's name is its name on the wire.
"""

import contextlib
import dataclasses
import json
from dataclasses import dataclass
from typing import Any, TypeVar

from mrc import BufferTooSmall, Connection, Error, Transfer
from mrc._util import records
from mrc._util.text import printable

VERSION = 1
TAG = int.from_bytes(b"mrc-perf")
LONGEST_MESSAGE = 1 << 17
_LONGEST_TEXT = 500
_LINGER_SECONDS = 1.0

Record = TypeVar("Record")


class Failed(Error):
    """A test cannot start or go on."""


@dataclass(frozen=True)
class Refusal:
    """May take the place of any message."""

    reason: str


@dataclass(frozen=True)
class Examine:
    """Takes the place of a test's request when the client is `mrc doctor`."""


def _clean(text: str) -> str:
    return printable(text, _LONGEST_TEXT)


class Control:
    """One end of a conversation."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._buffer = bytearray(LONGEST_MESSAGE)
        self._next = connection.recv(into=self._buffer, tag=TAG)
        self._sent: Transfer[Any] | None = None

    def send(self, record: Any) -> None:
        message = {"version": VERSION, "type": type(record).__name__, **dataclasses.asdict(record)}
        self._sent = self.connection.send(json.dumps(message, separators=(",", ":")).encode(), tag=TAG)

    def refuse(self, reason: str) -> None:
        with contextlib.suppress(Error):
            self.send(Refusal(reason))

    def flush(self, timeout: float) -> None:
        """Wait until the peer holds all that was sent. Raises TimeoutError."""
        if self._sent:
            self._sent.wait(timeout)

    def finish(self) -> None:
        """Give the last message a moment to arrive, and end the connection."""
        try:
            with contextlib.suppress(Error, TimeoutError):
                self.flush(_LINGER_SECONDS)
        finally:
            self.connection.abort()

    def has_message(self) -> bool:
        """Whether `receive` would return or raise at once."""
        return self._next.done()

    def receive(self, *kinds: type[Record], timeout: float) -> Record:
        """The next message, which must be one of `kinds`."""
        peer = self.connection.peer
        expected: dict[str, Any] = {kind.__name__: kind for kind in (*kinds, Refusal)}
        try:
            message = records.parse(self._buffer[: self._next.wait(timeout)], VERSION)
            if str(message.get("type")) not in expected:
                raise ValueError("it is out of turn")
            record: Record = records.checked(expected[message["type"]], message, "body", _clean)
        except TimeoutError:
            raise Failed(f"{peer} sent no mrc-perf message for {timeout:.3g} s") from None
        except BufferTooSmall:
            raise Failed(f"{peer} sent a bad message: it is too large") from None
        except ValueError as error:
            raise Failed(f"{peer} sent a bad message: {_clean(str(error))}") from None
        if isinstance(record, Refusal):
            raise Failed(f"{peer} refused: {record.reason}")
        with contextlib.suppress(Error):  # The peer may close straight after its last word.
            self._next = self.connection.recv(into=self._buffer, tag=TAG)
        return record


def peer_host(connection: Connection) -> str:
    return connection.peer.rpartition(":")[0].strip("[]")
