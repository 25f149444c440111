"""What an algorithm uses to talk to the other ranks during one collective."""

import math
import time
from collections import deque
from typing import Any, NamedTuple

from mrc import BufferTooSmall, Connection, Transfer
from mrc._collectives.buffers import Bytes, empty
from mrc._collectives.monitor import Monitor
from mrc._collectives.timers import StallTimer
from mrc._errors import ConnectionClosed, Error, PeerLost

EAGER_BYTES = 64 << 10
POLL_SECONDS = 0.05
_REPORT_SECONDS = 0.25


class Posted(NamedTuple):
    transfer: Transfer[Any]
    rank: int
    data: Bytes


class Call:
    """Messages between two ranks are received in the order they were sent, so they need no other label."""

    def __init__(
        self,
        rank: int,
        connections: dict[int, Connection],
        monitor: Monitor,
        description: str,
        timeout: float | None,
        rooted: bool,
    ) -> None:
        self.rank = rank
        self.size = len(connections) + 1
        self._connections = connections
        self._monitor = monitor
        self._entry = monitor.begin(description)
        self._timeout = timeout
        self._started = time.monotonic()
        self._rooted = rooted
        self._sends: deque[Posted] = deque()
        self._snapshots: list[Posted] = []

    def __str__(self) -> str:
        return f"collective {self._entry.number}, {self._entry.description}"

    def send(self, rank: int, data: Bytes) -> Posted:
        """`data` must stay as it is until `flush`."""
        posted = Posted(self._post_send(rank, data), rank, data)
        self._sends.append(posted)
        return posted

    def send_snapshot(self, rank: int, data: Bytes) -> None:
        """Like `send`, but a small message is copied, so that `flush` need not wait for it."""
        if len(data) <= EAGER_BYTES:
            self._snapshots.append(Posted(self._post_send(rank, data.tobytes()), rank, data))
        else:
            self.send(rank, data)

    def post_receive(self, rank: int, into: Bytes) -> Posted:
        try:
            return Posted(self._connections[rank].recv(into=into, tag=self._entry.tag), rank, into)
        except Error as error:
            raise self._monitor.explain(rank, error, str(self)) from error

    def complete_receive(self, posted: Posted, growth: int = 1) -> Bytes:
        """The message fills its buffer, or `growth` times less if it is a partial result still narrow."""
        try:
            nbytes = self._wait(posted)
        except BufferTooSmall as error:
            nbytes = error.nbytes
        if nbytes == len(posted.data):
            return posted.data
        if nbytes * growth != len(posted.data):
            names = self._monitor.names
            raise Error(
                f"mismatched calls: in {self}, {names[posted.rank]} sent {nbytes} bytes "
                f"where {names[self.rank]} expected {len(posted.data) // growth}"
            )
        return posted.data[:nbytes]

    def receive(self, rank: int, into: Bytes, growth: int = 1) -> Bytes:
        return self.complete_receive(self.post_receive(rank, into), growth)

    def exchange(self, target: int, data: Bytes, source: int, nbytes: int, growth: int = 1) -> Bytes:
        """Sends and receives together. `data` may change afterwards."""
        self.send_snapshot(target, data)
        received = self.receive(source, empty(nbytes * growth), growth)
        self.flush()
        return received

    def flush(self, keep: int = 0) -> None:
        """Waits for all sends but the latest `keep`."""
        while len(self._sends) > keep:
            self._wait(self._sends.popleft(), sending=True)

    def finish(self) -> None:
        """Waits until the others hold all that this rank owes them, since its process may end next."""
        self._sends.extend(self._snapshots)
        self.flush()

    def check_not_aborting(self) -> None:
        if self._monitor.aborting:
            raise self._abandoned()

    def _abandoned(self, reason: str = "") -> Error:
        name = self._monitor.names[self.rank]
        return ConnectionClosed(f"{name} left the group without finishing {self}{reason}")

    def _post_send(self, rank: int, data: Bytes | bytes) -> Transfer[Any]:
        try:
            return self._connections[rank].send(data, tag=self._entry.tag)
        except Error as error:
            raise self._monitor.explain(rank, error, str(self)) from error

    def _wait(self, posted: Posted, *, sending: bool = False) -> Any:
        polls, stall = 0, None
        while True:
            try:
                return posted.transfer.wait(POLL_SECONDS)
            except TimeoutError:
                polls += 1
            except BufferTooSmall:
                raise
            except Error as error:
                # The peer may have finished and exited, with its acknowledgement lost. If it died before
                # it had done its part, a receive fails, here or on a rank that will say so.
                if sending and not self._rooted and isinstance(error, PeerLost):
                    return None
                raise self._monitor.explain(posted.rank, error, str(self)) from error
            stall = stall or StallTimer([self._connections[posted.rank]])
            self._check(posted.rank, stall)
            if polls == round(_REPORT_SECONDS / POLL_SECONDS):
                self._monitor.report(posted.rank)

    def _check(self, awaited: int, stall: StallTimer) -> None:
        """Another rank's loss is no failure yet: it may have done its part, and exited."""
        if failure := self._monitor.poll():
            raise failure
        self.check_not_aborting()
        names, close_timeout = self._monitor.names, self._monitor.close_timeout
        if close_timeout < math.inf and stall.seconds() >= close_timeout:
            raise self._abandoned(f", after waiting {close_timeout:g} s for {names[awaited]}")
        if self._timeout is not None and time.monotonic() - self._started > self._timeout:
            raise TimeoutError(
                f"{names[self.rank]} reached its timeout of {self._timeout:g} s "
                f"waiting for {names[awaited]} in {self}"
            )
