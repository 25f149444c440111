"""Lets a new stream reach a host whose address is on a dead plane, if an open stream still reaches it.

Programs know a host by one address, and their pools open further streams to it at any time.
"""

import time
import weakref

from mrc._errors import ConnectError
from mrc.aio._connection import Connection
from mrc.aio._endpoint import Endpoint

_SILENCE = 0.5

# Each set lasts as long as a stream holds it.
_by_host = weakref.WeakValueDictionary[str, weakref.WeakSet[Connection]]()


def host_of(connection: Connection) -> str:
    return connection.peer.rpartition(":")[0].strip("[]")


def note(host: str, connection: Connection) -> weakref.WeakSet[Connection]:
    """The caller keeps the set, and takes the connection out when it ends."""
    connections = _by_host.setdefault(host, weakref.WeakSet())
    connections.add(connection)
    return connections


def _detours(host: str, *, is_silent: bool) -> list[str]:
    """A refusal on a plane that works is final: the port may mean something else at another address."""
    for connection in list(_by_host.get(host, ())):
        working = {plane.remote for plane in connection.stats().planes if plane.state == "up"}
        if working and (is_silent or host_of(connection) not in working):
            return sorted(working)
    return []


async def connect(endpoint: Endpoint, host: str, port: int) -> Connection:
    if not _by_host.get(host):
        return await endpoint.connect((host, port))
    began = time.monotonic()
    try:
        return await endpoint.connect((host, port), _SILENCE)
    except ConnectError:
        is_silent = time.monotonic() - began > 0.9 * _SILENCE
        if not (others := _detours(host, is_silent=is_silent)) and not is_silent:
            raise
    places = (f"[{each}]:{port}" if ":" in each else f"{each}:{port}" for each in (host, *others))
    return await endpoint.connect(",".join(places))
