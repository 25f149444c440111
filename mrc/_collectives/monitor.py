"""Finds out why a collective stalls, and tells the other ranks why this one gave up.

Nothing here runs while data flows. A rank that has waited a while tells the rank it waits for what its latest
calls were. Any cycle of waiting ranks includes one that has made a different call, and so can see that.
"""

import contextlib
import itertools
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from mrc import Connection, Transfer
from mrc._collectives import records, tags
from mrc._errors import ConnectionClosed, Error, PeerLost

_REMEMBERED_CALLS = 4096
_REPORTED_CALLS = 8
_MAX_DESCRIPTION = 300
_NOTICE_SECONDS = 1.0
_FAILURES: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (PeerLost, ConnectionClosed, TimeoutError, Error)
}


class Entry(NamedTuple):
    """One collective call. Numbers start at 1."""

    number: int
    tag: int
    description: str


class _Peer:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.calls: list[Entry] = []  # as last reported
        self.ending: Exception | None = None
        self.inbox = bytearray(records.MAX_SIZE)
        self.listen()

    def listen(self) -> None:
        self.receive: Transfer[int] | None = None
        try:
            self.receive = self.connection.recv(into=self.inbox, tag=tags.CONTROL)
        except Error as error:
            self.ending = error

    def take(self) -> dict[str, Any] | None:
        if self.receive is None or not self.receive.done():
            return None
        try:
            data = self.inbox[: self.receive.wait()]
        except Error as error:
            self.receive, self.ending = None, error
            return None
        self.listen()
        return records.decode(data)


def _entries(calls: Any) -> list[Entry]:
    try:
        return [Entry(int(number), int(tag), records.plain(text)) for number, tag, text in calls]
    except (TypeError, ValueError, OverflowError):
        raise Error("a peer sent a malformed list of its calls") from None


class Monitor:
    """`names` says what errors call each rank."""

    def __init__(self, rank: int, connections: dict[int, Connection], names: list[str]) -> None:
        self.names = names
        self.failure: Exception | None = None
        self.leaving = False  # a collective that stalls from now on is given up
        self._rank = rank
        self._peers = {peer: _Peer(connection) for peer, connection in connections.items()}
        self._history = deque([Entry(0, 0, "")], maxlen=_REMEMBERED_CALLS)
        self._lock = threading.RLock()

    def begin(self, description: str) -> Entry:
        with self._lock:
            last = self._history[-1]
            entry = Entry(last.number + 1, tags.collective(last.tag, description), description)
            self._history.append(entry)
        return entry

    def fail(self, error: Exception) -> Exception:
        """Returns the group's first failure, which is the one that explains the rest."""
        with self._lock:
            self.failure = self.failure or error
            return self.failure

    def poll(self) -> Exception | None:
        """Reads what the other ranks have said, and returns the group's failure if it has one."""
        with self._lock:
            for rank, peer in self._peers.items():
                try:
                    while (record := peer.take()) is not None:
                        self._read(peer, record)
                    self._compare(rank, peer.calls)
                except Error as error:
                    self.fail(error)
            return self.failure

    def lost(self, during: str) -> Exception | None:
        """The error for a rank that went without closing, as of the last poll."""
        for rank, peer in self._peers.items():
            if isinstance(peer.ending, PeerLost):
                return self._ended(rank, peer.ending, during)
        return None

    def explain(self, rank: int, error: Exception, during: str) -> Exception:
        """The cause of an error on the connection to `rank`, which may only have left because another did."""
        failure = self.poll()
        if failure is None and isinstance(error, ConnectionClosed):
            failure = self.lost(during)
        return failure or self._ended(rank, error, during)

    def report(self, rank: int) -> None:
        """Tells `rank` of the latest calls."""
        with self._lock:
            latest = list(itertools.islice(reversed(self._history), _REPORTED_CALLS))
        calls = [(number, tag, text[:_MAX_DESCRIPTION]) for number, tag, text in reversed(latest)]
        self._send(rank, records.encode(calls=calls))

    def announce_failure(self) -> None:
        """Gives the others a moment to learn the cause, before their connections to this rank end."""
        kind = next(name for name, kind in _FAILURES.items() if isinstance(self.failure, kind))
        text = records.plain(self.failure).encode("ascii", "replace").decode()
        notice = records.encode(failure=kind, text=f"{text} (reported by {self.names[self._rank]})")
        deadline = time.monotonic() + _NOTICE_SECONDS
        for transfer in [self._send(rank, notice) for rank in self._peers]:
            if transfer is not None:
                with contextlib.suppress(Error, TimeoutError):
                    transfer.wait(max(deadline - time.monotonic(), 0))

    def _send(self, rank: int, record: bytes) -> "Transfer[Any] | None":
        try:
            return self._peers[rank].connection.send(record, tag=tags.CONTROL)
        except Error:
            return None  # whoever needs that rank will find that it has gone

    def _read(self, peer: _Peer, record: dict[str, Any]) -> None:
        if "calls" in record:
            peer.calls = _entries(record["calls"])
        elif "failure" in record:
            kind = _FAILURES.get(str(record["failure"]), Error)
            self.fail(kind(records.plain(record.get("text"))))

    def _compare(self, rank: int, calls: list[Entry]) -> None:
        for theirs in calls:
            index = theirs.number - self._history[0].number
            if not 0 <= index < len(self._history) or (ours := self._history[index]).tag == theirs.tag:
                continue
            we, they = self.names[self._rank], self.names[rank]
            if ours.description[:_MAX_DESCRIPTION] == theirs.description:
                raise Error(f"mismatched calls: {we} and {they} differ at or before collective {ours.number}")
            raise Error(
                f"mismatched calls: collective {ours.number} is {ours.description} on {we} "
                f"but {theirs.description} on {they}"
            )

    def _ended(self, rank: int, error: Exception, during: str) -> Exception:
        name = self.names[rank]
        if isinstance(error, PeerLost):
            return PeerLost(f"{name} was lost during {during}: {error}")
        if isinstance(error, ConnectionClosed):
            return ConnectionClosed(f"{name} left the group without finishing {during}: {error}")
        return Error(f"{during} failed with {name}: {error}")
