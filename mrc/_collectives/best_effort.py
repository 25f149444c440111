"""Steps that go on whether or not the peer is still there."""

import contextlib
from collections.abc import Iterable

from mrc import Connection, Endpoint
from mrc._collectives.timers import Deadline
from mrc._errors import Error


def send_quietly(
    connections: Iterable[Connection], record: bytes, tag: int, linger: float | None = None
) -> None:
    """Waits up to `linger` seconds for the peers to hold it. Whoever needs one that has gone finds out."""
    deadline, sends = Deadline(linger), []
    for connection in connections:
        with contextlib.suppress(Error):
            sends.append(connection.send(record, tag=tag))
    if linger is not None:
        for send in sends:
            with contextlib.suppress(Error, TimeoutError):
                send.wait(deadline.left())


def close_quietly(closable: Endpoint | Connection) -> None:
    """For what carries only work that is accounted for, and records that a peer which has gone can miss."""
    with contextlib.suppress(Error):
        closable.close()
