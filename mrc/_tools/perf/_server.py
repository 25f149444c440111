"""The server: it gives each client a thread, within limits on their number, memory and time."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mrc import Connection, Endpoint, Error
from mrc._tools.control_channel import Control, Examine, Failed
from mrc._tools.perf._acceptor import Acceptor, JoinTable
from mrc._tools.perf._messages import Join, Plan, Request, Start
from mrc._tools.perf._run import STALL_SECONDS, Outcome, Run, is_encrypted
from mrc._tools.perf._streams import Memory, make_streams
from mrc._util.units import format_size

MAX_CLIENTS = 32
_MAX_PENDING = 256  # connections that have yet to say what they want
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Limits:
    """`memory` is for all tests together, and the times are for each."""

    memory: int = 2 << 30
    seconds: float = 3600.0
    stall_seconds: float = STALL_SECONDS


class Server:
    """`options` are the endpoint's. Clients' threads pass ended tests to `report` and the rest to `log`."""

    def __init__(
        self,
        port: int,
        options: dict[str, Any],
        limits: Limits,
        report: Callable[[Outcome], None],
        log: Callable[[str], None],
    ) -> None:
        self.endpoint = Endpoint(port, **options)
        self.stopping = threading.Event()
        self.failures = 0
        self._options, self._limits, self._report, self._log = options, limits, report, log
        self._lock = threading.Lock()
        self._pending = threading.Semaphore(_MAX_PENDING)
        self._threads: dict[Connection, threading.Thread] = {}
        self._joins = JoinTable()
        self._clients = self._memory = 0
        self._one_off = False

    def serve(self, one_off: bool = False) -> None:
        """Until `stopping` is set, or with `one_off` until the first client is done. Closes the endpoint."""
        self._one_off = one_off
        try:
            while not self.stopping.is_set():
                with contextlib.suppress(TimeoutError):
                    self._admit(self.endpoint.accept(timeout=_POLL_SECONDS))
        finally:
            self.stopping.set()
            deadline = time.monotonic() + 2  # Running tests notice, and send their totals.
            for thread in list(self._threads.values()):
                thread.join(max(deadline - time.monotonic(), 0))
            self.endpoint.close()

    def _admit(self, connection: Connection) -> None:
        if self._pending.acquire(blocking=False):
            self._threads[connection] = thread = threading.Thread(
                target=self._attend, args=[connection], daemon=True
            )
            thread.start()
        else:
            connection.abort()

    def _attend(self, connection: Connection) -> None:
        try:
            try:
                control = Control(connection)
                first: object = control.receive(Request, Join, Examine, timeout=self._limits.stall_seconds)
            finally:
                self._pending.release()
            if isinstance(first, Join):
                self._joins.deliver(first, connection)
            else:
                self._serve_client(control, first)
        except Error as error:
            self._log(str(error))
            connection.abort()
        finally:
            del self._threads[connection]

    def _serve_client(self, control: Control, first: object) -> None:
        if not isinstance(first, Request):
            from mrc._tools.probe_service import answer  # Only the doctor needs pyroute2.

            with self._place(control):
                answer(control, self.endpoint, self._limits.stall_seconds, self._limits.seconds)
                self._log(f"answered mrc doctor at {control.connection.peer}")
            return
        with self._place(control), contextlib.ExitStack() as cleanup:
            encrypted = is_encrypted(first.plan, self._options)
            outcome = Outcome(first.plan, on_server=True, peer=control.connection.peer, encrypted=encrypted)
            self._prepare(first, outcome, control, cleanup).complete(0, lambda interval: None)
            cleanup.close()  # The memory is free for the next test before this one is announced.
            self.failures += bool(outcome.error)
            self._report(outcome)

    @contextlib.contextmanager
    def _place(self, control: Control) -> Iterator[None]:
        """Count a client in for a while, and tell it why if its turn fails."""
        with self._lock:
            admitted = self._clients < (1 if self._one_off else MAX_CLIENTS)
            self._clients += admitted
        try:
            if not admitted:
                raise Failed("the server is busy")
            yield
        except (Error, OSError, ValueError) as error:
            self.failures += admitted
            control.refuse(str(error))
            self._log(f"no test for {control.connection.peer}: {error}")
        finally:
            control.finish()
            with self._lock:
                self._clients -= admitted
            if admitted and self._one_off:
                self.stopping.set()

    @contextlib.contextmanager
    def _allowance(self, plan: Plan) -> Iterator[None]:
        limits = self._limits
        if not plan.is_sound():
            raise Failed("the test makes no sense")
        if plan.seconds > limits.seconds:
            raise Failed(f"a test may last {limits.seconds:g} s at most (the server's --max-time)")
        needed = plan.memory(on_server=True)
        with self._lock:
            if needed > (free := limits.memory - self._memory):
                raise Failed(
                    f"the test needs {format_size(needed)}, and {format_size(free)} is free "
                    "(the server's --max-memory)"
                )
            self._memory += needed
        try:
            yield
        finally:
            with self._lock:
                self._memory -= needed

    def _prepare(
        self, request: Request, outcome: Outcome, control: Control, cleanup: contextlib.ExitStack
    ) -> Run:
        plan, limits = request.plan, self._limits
        cleanup.enter_context(self._allowance(plan))
        memory = Memory(plan, on_server=True)
        acceptor = Acceptor(request, control, memory, cleanup, self.stopping)
        if plan.tcp:
            links = acceptor.over_tcp(self.endpoint)
        else:
            links = acceptor.over_mrc(self.endpoint, self._options, self._joins)
        allowed = max(limits.seconds, plan.seconds and plan.seconds + limits.stall_seconds)  # time to drain

        def check(elapsed: float) -> None:
            if self.stopping.is_set():
                raise Failed("interrupted")
            if elapsed > allowed:
                raise Failed(f"the test ran past {allowed:g} s (the server's --max-time)")

        streams = make_streams(plan, links, memory, on_server=True)
        run = Run(outcome, control, streams, stall_seconds=limits.stall_seconds, check=check)
        control.send(Start())
        return run
