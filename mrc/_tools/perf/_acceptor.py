"""How a server collects the streams of a test that is about to start."""

import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from mrc import Connection, Endpoint, Error
from mrc._tools.control_channel import Control, Failed
from mrc._tools.internals import listening_hosts, near_address
from mrc._tools.perf import _tcp
from mrc._tools.perf._link import Link, MrcLink
from mrc._tools.perf._messages import Answer, Join, Offer, Ready, Request
from mrc._tools.perf._streams import Memory

_POLL_SECONDS = 0.1
_JOIN_SECONDS = 2.0

Joins = queue.Queue[tuple[Join, Connection]]


class JoinTable:
    """Hands connections to the test whose cookie they know."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, Joins] = {}

    def deliver(self, join: Join, connection: Connection) -> None:
        with self._lock:
            if join.cookie not in self._waiting or self._waiting[join.cookie].full():
                raise Failed(f"{connection.peer} tried to join a test that is not starting")
            self._waiting[join.cookie].put((join, connection))

    @contextlib.contextmanager
    def expect(self, cookie: str, count: int) -> Iterator[Joins]:
        joins = self._waiting[cookie] = Joins(count)
        try:
            yield joins
        finally:
            with self._lock:
                del self._waiting[cookie]
            while not joins.empty():
                joins.get()[1].abort()


class Acceptor:
    """What it opens for the test is closed by `cleanup`."""

    def __init__(
        self,
        request: Request,
        control: Control,
        memory: Memory,
        cleanup: contextlib.ExitStack,
        stopping: threading.Event,
    ) -> None:
        self._plan, self._dialled, self._control = request.plan, request.dialled, control
        self._memory, self._cleanup, self._stopping = memory, cleanup, stopping
        self._cookie = secrets.token_hex(16)
        self._count = len(request.plan.streams)

    def _collect(self, port: int, tokens: list[str], next_link: Callable[[], tuple[int, Link]]) -> list[Link]:
        self._control.send(Ready(self._cookie, port, tokens))
        links: dict[int, Link] = {}
        deadline = time.monotonic() + self._plan.setup_seconds
        while len(links) < self._count:
            if time.monotonic() > deadline or self._control.has_message() or self._stopping.is_set():
                raise Failed("the streams did not connect")
            with contextlib.suppress(TimeoutError, queue.Empty):
                index, link = next_link()
                if index in links or index >= self._count:
                    raise Failed(f"the test has no place for stream {index}")
                links[index] = link
        return [links[index] for index in range(self._count)]

    def over_tcp(self, endpoint: Endpoint) -> list[Link]:
        # The client's word alone must not open a port on an address that the server was told to leave out.
        ours = {plane.local for plane in self._control.connection.stats().planes}
        ours |= listening_hosts(endpoint)
        host = self._dialled if self._dialled in ours else near_address(self._control.connection)

        def next_link() -> tuple[int, Link]:
            index, stream = _tcp.accept(listener, self._cookie, _POLL_SECONDS)
            self._cleanup.enter_context(stream)
            return index, _tcp.TcpLink(self._plan, stream, self._memory.targets.get(index))

        with _tcp.listen(host, endpoint.port, self._plan) as listener:
            port = listener.getsockname()[1]
            return self._collect(0 if port == endpoint.port else port, [""] * self._count, next_link)

    def _offer(self, options: dict[str, Any]) -> Endpoint | None:
        """An endpoint that sprays as the client asks, unless a firewall keeps the client from it."""
        asked = {"paths": self._plan.paths, "burst": self._plan.burst}
        spraying: dict[str, Any] = {name: value for name, value in asked.items() if value}
        endpoint = self._cleanup.enter_context(Endpoint(0, **options | spraying))
        self._control.send(Offer(endpoint.port))
        if self._control.receive(Answer, timeout=self._plan.setup_seconds).reachable:
            return endpoint
        endpoint.close()
        return None

    def over_mrc(self, shared: Endpoint, options: dict[str, Any], table: JoinTable) -> list[Link]:
        plan = self._plan
        endpoint = (plan.sets_server_spraying and self._offer(options)) or shared
        tokens = [""] * self._count
        for index, target in self._memory.targets.items():
            tokens[index] = self._cleanup.enter_context(endpoint.register(target)).token.hex()

        def next_link() -> tuple[int, Link]:
            if endpoint is not shared:
                self._admit(endpoint.accept(timeout=_POLL_SECONDS), table)
            join, connection = joins.get(timeout=_POLL_SECONDS)
            self._cleanup.callback(connection.abort)
            return join.stream, MrcLink(plan, connection, join.token)

        with table.expect(self._cookie, self._count) as joins:
            return self._collect(0 if endpoint is shared else endpoint.port, tokens, next_link)

    @staticmethod
    def _admit(connection: Connection, table: JoinTable) -> None:
        try:
            table.deliver(Control(connection).receive(Join, timeout=_JOIN_SECONDS), connection)
        except Error:
            connection.abort()
