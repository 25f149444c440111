"""Finds out why a collective stalls, and tells the other ranks why this one gave up.

Nothing here runs while data flows. A rank that has waited a while tells the rank it waits for what its latest
calls were. Any cycle of waiting ranks includes one that has made a different call, and so can see that.
"""

import copy
import math
import threading
from typing import Any

from mrc import Connection, Transfer
from mrc._collectives import records, tags
from mrc._collectives.best_effort import send_quietly
from mrc._collectives.history import Entry, History, checked_entries
from mrc._errors import ConnectionClosed, Error, PeerLost
from mrc._util.text import printable

_SEND_SECONDS = 1.0
_FAILURES: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (PeerLost, ConnectionClosed, TimeoutError, Error)
}


class _Peer:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.calls: list[Entry] = []  # as last reported
        self.closing = False  # it will post no more messages outside collectives
        self.error: Exception | None = None
        self.buffer = bytearray(records.MAX_SIZE)
        self.post_receive()

    def post_receive(self) -> None:
        self.receive: Transfer[int] | None = None
        try:
            self.receive = self.connection.recv(into=self.buffer, tag=tags.CONTROL)
        except Error as error:
            self.error = copy.copy(error)

    def take(self) -> dict[str, Any] | None:
        if self.receive is None or not self.receive.done():
            return None
        try:
            data = self.buffer[: self.receive.wait()]
        except Error as error:
            self.receive, self.error = None, copy.copy(error)
            return None
        self.post_receive()
        return records.decode(data)


class Monitor:
    """`names` says what errors call each rank.

    It keeps and hands out copies of errors, since one that is raised holds frames, and through them buffers.
    """

    def __init__(self, rank: int, connections: dict[int, Connection], names: list[str]) -> None:
        self.names = names
        self.failure: Exception | None = None
        self.aborting = False  # a collective that stalls from now on is given up
        self.close_timeout = math.inf  # so is one that stalls for this many seconds
        self.lost_peer: PeerLost | None = None  # a rank that has gone while a message needed it
        self.failed_at_close = False  # the failure was found in a closing rank's last record
        self._rank = rank
        self._peers = {peer: _Peer(connection) for peer, connection in connections.items()}
        self._history = History(names[rank])
        self._lock = threading.RLock()

    def begin(self, description: str) -> Entry:
        with self._lock:
            return self._history.add(description)

    def fail(self, error: Exception) -> None:
        """Only the first failure is kept, which is the one that explains the rest."""
        with self._lock:
            self.failure = self.failure or copy.copy(error)

    def poll(self) -> Exception | None:
        """Reads what the other ranks have said, and returns the group's failure if it has one."""
        with self._lock:
            for rank, peer in self._peers.items():
                try:
                    while (record := peer.take()) is not None:
                        self._read(peer, record)
                    self._history.compare(self.names[rank], peer.calls)
                except Error as error:
                    self.failed_at_close |= peer.closing and self.failure is None
                    self.fail(error)
            return self.failure and copy.copy(self.failure)

    def is_closing(self, rank: int) -> bool:
        """As of the last poll."""
        return self._peers[rank].closing or self._peers[rank].error is not None

    def _lost(self, during: str) -> Exception | None:
        """The error for a rank that went without closing, as of the last poll."""
        for rank, peer in self._peers.items():
            if isinstance(peer.error, PeerLost):
                return self._ended(rank, peer.error, during)
        return None

    def explain(self, rank: int, error: Exception, during: str) -> Exception:
        """The cause of an error on the connection to `rank`, which may only have left because another did."""
        failure = self.poll()
        if failure is None and isinstance(error, ConnectionClosed):
            failure = self._lost(during)
        return failure or self._ended(rank, error, during)

    def report(self, rank: int) -> None:
        """Tells `rank` of the latest calls."""
        send_quietly([self._peers[rank].connection], self._latest_calls(), tags.CONTROL)

    def compare_last_calls(self) -> None:
        """Sends before it reads, so of two ranks that close together one at least sees a mismatch."""
        self._send_to_all(self._latest_calls(), 0 if self.aborting else _SEND_SECONDS)
        self.poll()

    def announce_closing(self) -> None:
        self._send_to_all(records.encode(closing=True))

    def announce_lost_peer(self, error: PeerLost) -> None:
        """To the others, a rank that has gone may just have finished."""
        if self.lost_peer is None:
            self.lost_peer = copy.copy(error)
            self._send_to_all(records.encode(casualty=self._attributed(error)))

    def announce_failure(self) -> None:
        """Gives the others a moment to learn the cause, before their connections to this rank end."""
        kind = next(name for name, kind in _FAILURES.items() if isinstance(self.failure, kind))
        self._send_to_all(records.encode(failure=kind, text=self._attributed(self.failure)), _SEND_SECONDS)

    def _latest_calls(self) -> bytes:
        with self._lock:
            return records.encode(calls=self._history.latest())

    def _send_to_all(self, record: bytes, linger: float | None = None) -> None:
        send_quietly((peer.connection for peer in self._peers.values()), record, tags.CONTROL, linger)

    def _attributed(self, error: object) -> str:
        text = printable(str(error), records.MAX_TEXT).encode("ascii", "replace").decode()
        return f"{text} (reported by {self.names[self._rank]})"

    def _read(self, peer: _Peer, record: dict[str, Any]) -> None:
        if "calls" in record:
            peer.calls = checked_entries(record["calls"])
        elif "closing" in record:
            peer.closing = True
        elif "casualty" in record:  # the wire's name for a lost peer
            self.lost_peer = self.lost_peer or PeerLost(printable(str(record["casualty"]), records.MAX_TEXT))
        elif "failure" in record:
            kind = _FAILURES.get(str(record["failure"]), Error)
            self.fail(kind(printable(str(record.get("text")), records.MAX_TEXT)))

    def _ended(self, rank: int, error: Exception, during: str) -> Exception:
        name = self.names[rank]
        if isinstance(error, PeerLost):
            return PeerLost(f"{name} was lost during {during}: {error}")
        if isinstance(error, ConnectionClosed):
            return ConnectionClosed(f"{name} left the group without finishing {during}: {error}")
        return Error(f"{during} failed with {name}: {error}")
