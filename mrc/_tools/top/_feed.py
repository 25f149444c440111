"""Finds the endpoint to watch, and reads it."""

import time
from collections.abc import Callable
from typing import TypeVar

from mrc import Error
from mrc._tools.admin_client import VERSION, Busy, Listing, list_endpoints, name_of, select, talking_to
from mrc._tools.command import UsageError
from mrc._util.records import Record

_T = TypeVar("_T")

_MOST_NAMED = 8
_LINGER_SECONDS = 0.1  # for which the name of a closing endpoint may still be listed


class Ended(Error):
    """The endpoint has closed, or its process has exited."""


def choose(pid: int | None, port: int | None) -> Listing:
    if pid is None and port is None and not list_endpoints():
        raise Error("no endpoint is running in this network namespace")
    found = select(pid, port, many=True)
    if len(found) > 1:
        known = "; ".join(map(name_of, found[:_MOST_NAMED])) + "; ..." * (len(found) > _MOST_NAMED)
        how = "--port" if len({each.pid for each in found}) == 1 else "a PID or --port"
        raise UsageError(f"several endpoints are running ({known}): choose one with {how}")
    return found[0]


def read(endpoint: Listing, after: int, query: Record, digest: Callable[[list[Record], Record], _T]) -> _T:
    """`digest` takes the events after a serial and a snapshot. If they trip it up, that becomes an Error."""
    try:
        with talking_to(endpoint) as client:
            events = client.request({"command": "events", "after": after})["events"]
            reading = client.request({"command": "stats", **query})
            if reading.pop("version") != VERSION:
                raise ValueError
            return digest(events, reading)
    except Busy:
        raise
    except Error:
        time.sleep(_LINGER_SECONDS)
        if endpoint in list_endpoints():
            raise
        raise Ended(f"{name_of(endpoint)} has ended") from None
