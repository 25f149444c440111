"""Finds running endpoints, and talks to their control sockets: a line of JSON each way."""

import contextlib
import json
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from mrc import Error
from mrc._tools.command import UsageError
from mrc._util.text import printable

VERSION = 1
MOST_WITH_PATHS = 256  # connections whose paths one request may list
_MAX_ANSWER = 1 << 28
_TIMEOUT = 10.0
_NAME = re.compile(r"@(mrc/(\d+)/(\d+)/[0-9a-f]+)$")


class Busy(Error):
    """The process is stopped, or too busy to answer."""


class Listing(NamedTuple):
    pid: int
    port: int
    name: str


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
            raise Busy(f"the endpoint {self._name} did not answer in {_TIMEOUT:g} s") from None
        except (OSError, ValueError, RecursionError):
            raise Error(f"the endpoint {self._name} has closed") from None
        if not isinstance(answer, dict) or "error" in answer:
            reason = answer["error"] if isinstance(answer, dict) else "its answer is no JSON object"
            raise Error(f"the endpoint {self._name} refused: {printable(str(reason))}")
        return answer

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def name_of(endpoint: Listing) -> str:
    return f"pid {endpoint.pid} port {endpoint.port}"


def select(pid: int | None, port: int | None, *, many: bool) -> list[Listing]:
    """Unless `many` is allowed, the choice has to come down to one process."""
    running = list_endpoints()
    chosen = [each for each in running if pid in (None, each.pid) and port in (None, each.port)]
    if not chosen:
        known = "; ".join(map(name_of, running[:8])) or "none"
        raise Error(f"no such endpoint in this network namespace (running: {known})")
    if not many and len({each.pid for each in chosen}) > 1:
        known = "; ".join(map(name_of, chosen[:8]))
        raise UsageError(f"several processes are running ({known}): choose with --pid, --port or --all")
    return chosen


@contextlib.contextmanager
def talking_to(endpoint: Listing) -> Iterator[Client]:
    """Any local user can make a socket with such a name, so an answer may have any shape."""
    with Client(endpoint.name) as client:
        try:
            yield client
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
            raise Error(
                f"the endpoint {endpoint.name} gave an answer that this version cannot read"
            ) from None
