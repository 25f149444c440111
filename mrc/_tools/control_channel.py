"""Dataclasses as tagged JSON messages on an mrc connection. Whatever arrives is checked against its type."""

import contextlib
import dataclasses
import json
import typing
from dataclasses import dataclass
from typing import Any, TypeVar

from mrc import BufferTooSmall, Connection, Error, Transfer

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


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text[:_LONGEST_TEXT])


def _decode(kind: Any, value: object, name: str) -> Any:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind)
        return kind(**{field: _decode(hint, value.get(field), field) for field, hint in hints.items()})
    if typing.get_origin(kind) is list and isinstance(value, list):
        return [_decode(typing.get_args(kind)[0], item, name) for item in value]
    if kind is str and isinstance(value, str):
        return printable(value)
    if kind is bool and isinstance(value, bool):
        return value
    is_number = type(value) is int or type(value) is kind is float
    if kind in (int, float) and is_number and 0 <= typing.cast(float, value) < 1 << 64:
        return kind(value)
    raise ValueError(f"its {name} is missing or wrong")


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

    def has_news(self) -> bool:
        """Whether `receive` would return or raise at once."""
        return self._next.done()

    def receive(self, *kinds: type[Record], timeout: float) -> Record:
        """The next message, which must be one of `kinds`."""
        peer = self.connection.peer
        expected: dict[str, Any] = {kind.__name__: kind for kind in (*kinds, Refusal)}
        try:
            message = json.loads(self._buffer[: self._next.wait(timeout)])
            if not isinstance(message, dict) or message.get("version") != VERSION:
                raise ValueError(f"it is not of version {VERSION}")
            if str(message.get("type")) not in expected:
                raise ValueError("it is out of turn")
            record: Record = _decode(expected[message["type"]], message, "body")
        except TimeoutError:
            raise Failed(f"{peer} sent no mrc-perf message for {timeout:.3g} s") from None
        except (BufferTooSmall, RecursionError):
            raise Failed(f"{peer} sent a bad message: it is too large") from None
        except ValueError as error:
            raise Failed(f"{peer} sent a bad message: {printable(str(error))}") from None
        if isinstance(record, Refusal):
            raise Failed(f"{peer} refused: {record.reason}")
        with contextlib.suppress(Error):  # The peer may close straight after its last word.
            self._next = self.connection.recv(into=self._buffer, tag=TAG)
        return record


def peer_host(connection: Connection) -> str:
    return connection.peer.rpartition(":")[0].strip("[]")
