"""The socket by which an operator inspects and steers a running endpoint.

It is a Unix socket in the abstract namespace, so it leaves no file behind and is seen only from the
endpoint's own network namespace. A request is one line of JSON, and so is its answer. Only the same user or
root is served.
"""

import contextlib
import dataclasses
import json
import os
import re
import secrets
import select
import socket
import struct
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mrc._errors import Error

if TYPE_CHECKING:
    from mrc._engine import Engine

VERSION = 1
_MAX_CLIENTS = 16
_MAX_REQUEST = 4096
_MAX_ANSWER = 1 << 28
_TIMEOUT = 10.0
_NAME = re.compile(r"@(mrc/(\d+)/(\d+)/[0-9a-f]+)$")


class Listing(NamedTuple):
    pid: int
    port: int
    name: str


def _peer_user(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


def snapshot(engine: "Engine", *, paths: int | None = None, connections: int | None = None) -> dict[str, Any]:
    """Everything about an endpoint as plain data, with per-path records for the first `paths` connections."""
    listed = [
        {
            "id": number,
            "peer": peer,
            **dataclasses.asdict(stats),
            "paths": [dataclasses.asdict(path) for path in stats.paths]
            if paths is None or place < paths
            else [],
        }
        for place, (number, peer, stats) in enumerate(engine.connections(connections))
    ]
    return {
        "version": VERSION,
        "time": time.time(),
        "pid": engine.pid,
        "port": engine.port,
        "endpoint": dataclasses.asdict(engine.stats()),
        "denied": sorted(engine.denied),
        "drained": sorted(engine.drained),
        "connections": listed,
    }


def _field(request: dict[str, Any], name: str, kind: type, *default: object) -> Any:
    if name not in request and default:
        return default[0]
    if type(request.get(name)) is not kind:
        raise ValueError(f"the request needs {name!r} as {kind.__name__}")
    return request[name]


def _answer(engine: "Engine", line: bytes) -> dict[str, Any]:
    try:
        request = json.loads(line)
        command = request.get("command") if isinstance(request, dict) else None
        if command == "stats":
            paths, connections = _field(request, "paths", int, 16), _field(request, "connections", int, None)
            return snapshot(engine, paths=paths, connections=connections)
        if command == "events":
            events = engine.events.after(_field(request, "after", int, 0))
            return {"version": VERSION, "events": [dataclasses.asdict(event) for event in events]}
        if command == "deny":
            engine.deny(_field(request, "ev", int), _field(request, "denied", bool))
        elif command == "drain":
            engine.drain(_field(request, "interface", str), _field(request, "drained", bool))
        else:
            raise ValueError(f"unknown command {command!r}; allowed: stats, events, deny, drain")
    except (ValueError, RecursionError) as error:
        return {"version": VERSION, "error": str(error)}
    return {"version": VERSION}


@dataclasses.dataclass
class _Session:
    connection: socket.socket
    received: bytes = b""
    unsent: memoryview = dataclasses.field(default_factory=lambda: memoryview(b""))


class Server:
    """Never blocks, so that a stuck client cannot hold up the service thread's other work."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._sessions: dict[int, _Session] = {}
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        # The random part stops another user from taking the name first.
        self._listener.bind(f"\0mrc/{engine.pid}/{engine.port}/{secrets.token_hex(4)}")
        self._listener.listen(_MAX_CLIENTS)

    def watched(self) -> list[tuple[int, int]]:
        return [(self._listener.fileno(), select.POLLIN)] + [
            (descriptor, select.POLLOUT if session.unsent else select.POLLIN)
            for descriptor, session in self._sessions.items()
        ]

    def serve(self, ready: set[int]) -> None:
        for descriptor in ready & self._sessions.keys():
            try:
                self._advance(self._sessions[descriptor])
            except BlockingIOError:
                pass
            except OSError:
                self._sessions.pop(descriptor).connection.close()
        if self._listener.fileno() in ready:
            with contextlib.suppress(OSError):
                self._admit(self._listener.accept()[0])

    def _admit(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        if _peer_user(connection) not in (0, os.geteuid()):
            with connection:
                refusal = {"version": VERSION, "error": "only the process's own user or root may control it"}
                connection.send(json.dumps(refusal).encode() + b"\n")
            return
        if len(self._sessions) == _MAX_CLIENTS:
            self._sessions.pop(next(iter(self._sessions))).connection.close()
        self._sessions[connection.fileno()] = _Session(connection)

    def _advance(self, session: _Session) -> None:
        if not session.unsent:
            received = session.connection.recv(_MAX_REQUEST)
            if not received or len(session.received) > _MAX_REQUEST:
                raise ConnectionResetError
            *lines, session.received = (session.received + received).split(b"\n")
            answers = [json.dumps(_answer(self._engine, line)).encode() + b"\n" for line in lines]
            session.unsent = memoryview(b"".join(answers))
        session.unsent = session.unsent[session.connection.send(session.unsent, socket.MSG_NOSIGNAL) :]

    def close(self) -> None:
        self._listener.close()
        while self._sessions:
            self._sessions.popitem()[1].connection.close()


def list_endpoints() -> list[Listing]:
    """The endpoints in this thread's network namespace, whoever runs them."""
    lines = Path("/proc/thread-self/net/unix").read_text(errors="replace").splitlines()
    found = {
        Listing(int(match[2]), int(match[3]), match[1]) for line in lines if (match := _NAME.search(line))
    }
    return sorted(found)


class Client:
    def __init__(self, name: str) -> None:
        self._name = name
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.settimeout(_TIMEOUT)
        try:
            self._socket.connect(f"\0{name}")
        except OSError as error:
            self._socket.close()
            raise Error(f"cannot reach the endpoint {name}: {error.strerror or error}") from None
        self._reader = self._socket.makefile("rb")

    def request(self, request: dict[str, Any]) -> dict[str, Any]:
        """Raises Error if the endpoint refuses, has gone, or is too busy to answer."""
        try:
            with contextlib.suppress(BrokenPipeError):  # a refusal may already be waiting
                self._socket.sendall(json.dumps(request).encode() + b"\n", socket.MSG_NOSIGNAL)
            answer = json.loads(self._reader.readline(_MAX_ANSWER))
        except TimeoutError:
            raise Error(f"the endpoint {self._name} did not answer in {_TIMEOUT:g} s") from None
        except (OSError, ValueError):
            raise Error(f"the endpoint {self._name} has closed") from None
        if not isinstance(answer, dict) or "error" in answer:
            reason = answer["error"] if isinstance(answer, dict) else "its answer is no JSON object"
            raise Error(f"the endpoint {self._name} refused: {ascii(reason)[1:-1]}")
        return answer

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
