"""The socket by which an operator inspects and steers a running endpoint.

It is a Unix socket in the abstract namespace, so it leaves no file behind and is seen only from the
endpoint's own network namespace. A request is one line of JSON, and so is its answer. Only the same user or
root is served.
"""

import dataclasses
import json
import os
import secrets
import select
import socket
import struct
import time
from typing import TYPE_CHECKING, Any

from mrc._errors import Error
from mrc._events import plain_event
from mrc._snapshot import MOST_WITH_PATHS, Record, snapshot

if TYPE_CHECKING:
    from mrc._engine import Engine

VERSION = 1
_MAX_CLIENTS = 16
_MAX_REQUEST = 4096
_ACCEPT_BACKOFF = 0.5


def _peer_user(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


def _field(request: Record, name: str, kind: type, *default: object) -> Any:
    if name not in request and default:
        return default[0]
    if type(request.get(name)) is not kind:
        raise ValueError(f"the request needs {name!r} as {kind.__name__}")
    return request[name]


def _count(request: Record, name: str, default: int | None, most: int = 2**32 - 1) -> Any:
    value = _field(request, name, int, default)
    if value is not None and not 0 <= value <= most:
        raise ValueError(f"{name!r} is {value}; allowed: 0 to {most}")
    return value


def _stats(engine: "Engine", request: Record) -> Record:
    first = _count(request, "first", None)
    return snapshot(
        engine,
        paths=_count(request, "paths", 16, MOST_WITH_PATHS),
        connections=_count(request, "connections", None),
        first=[] if first is None else [first],
    )


def _obey(engine: "Engine", line: bytes) -> Record:
    try:
        request = json.loads(line)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise ValueError("a request is one JSON object on one line")
    if _field(request, "version", int, VERSION) != VERSION:
        raise ValueError(f"the request has version {request['version']}; allowed: {VERSION}")
    command = _field(request, "command", str)
    if command == "stats":
        return _stats(engine, request)
    if command == "events":
        events = engine.events.after(_count(request, "after", 0, 2**64 - 1))
        return {"events": [plain_event(event) for event in events]}
    if command == "deny":
        engine.deny(_field(request, "ev", int), _field(request, "denied", bool))
    elif command == "drain":
        engine.drain(_field(request, "interface", str), _field(request, "drained", bool))
    else:
        raise ValueError(f"unknown command {command!r}; allowed: stats, events, deny, drain")
    return {}


def _line(answer: Record) -> bytes:
    return json.dumps({"version": VERSION, **answer}, separators=(",", ":")).encode() + b"\n"


def _answer(engine: "Engine", line: bytes) -> bytes:
    try:
        return _line(_obey(engine, line))
    except (ValueError, Error) as error:
        return _line({"error": str(error)})


@dataclasses.dataclass
class _Session:
    connection: socket.socket
    received: bytes = b""
    unsent: memoryview = dataclasses.field(default_factory=lambda: memoryview(b""))

    def has_work(self) -> bool:
        return bool(self.unsent) or b"\n" in self.received


class Server:
    """Never blocks, so that a stuck client cannot hold up the service thread's other work."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._sessions: dict[int, _Session] = {}
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        # The random part stops another user from taking the name first.
        self._listener.bind(f"\0mrc/{engine.pid}/{engine.port}/{secrets.token_hex(4)}")
        self._listener.listen(_MAX_CLIENTS)
        self._accept_after = 0.0

    def watched(self) -> list[tuple[int, int]]:
        accepts = time.monotonic() >= self._accept_after
        return [(self._listener.fileno(), select.POLLIN if accepts else 0)] + [
            (descriptor, select.POLLOUT if session.has_work() else select.POLLIN)
            for descriptor, session in self._sessions.items()
        ]

    def serve(self, ready: set[int]) -> None:
        for descriptor in ready & self._sessions.keys():
            # It moves to the end, so that a newcomer displaces the client that has been idle longest.
            self._sessions[descriptor] = session = self._sessions.pop(descriptor)
            try:
                self._advance(session)
            except BlockingIOError:
                pass
            except OSError:
                self._sessions.pop(descriptor).connection.close()
        if self._listener.fileno() in ready:
            try:
                self._admit(self._listener.accept()[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError:  # out of descriptors: the client stays queued, and the listener readable
                self._accept_after = time.monotonic() + _ACCEPT_BACKOFF

    def _admit(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        if _peer_user(connection) not in (0, os.geteuid()):
            with connection:
                refusal = _line({"error": "only the process's own user or root may control it"})
                connection.send(refusal, socket.MSG_NOSIGNAL)
            return
        if len(self._sessions) == _MAX_CLIENTS:
            self._sessions.pop(next(iter(self._sessions))).connection.close()
        self._sessions[connection.fileno()] = _Session(connection)

    def _advance(self, session: _Session) -> None:
        """Answers one request at most, so that a client that sends many holds only one answer in memory."""
        if not session.has_work():
            received = session.connection.recv(_MAX_REQUEST - len(session.received))
            if not received:
                raise ConnectionResetError
            session.received += received
        if not session.unsent and b"\n" in session.received:
            line, _, session.received = session.received.partition(b"\n")
            session.unsent = memoryview(_answer(self._engine, line))
        elif not session.unsent and len(session.received) == _MAX_REQUEST:
            refusal = _line({"error": f"a request is at most {_MAX_REQUEST} bytes"})
            session.connection.send(refusal, socket.MSG_NOSIGNAL)
            raise ConnectionResetError
        if session.unsent:
            session.unsent = session.unsent[session.connection.send(session.unsent, socket.MSG_NOSIGNAL) :]

    def close(self) -> None:
        self._listener.close()
        while self._sessions:
            self._sessions.popitem()[1].connection.close()
