"""Multipath Reliable Connection over ordinary UDP sockets."""

import logging as _logging
import typing as _typing

from mrc._errors import (
    BufferTooSmall,
    ConnectError,
    ConnectionAborted,
    ConnectionClosed,
    Error,
    PeerLost,
    RemoteAccessError,
)
from mrc._transport import (
    ANY_TAG,
    Connection,
    ConnectionStats,
    Endpoint,
    EndpointStats,
    Event,
    Histogram,
    Notification,
    PathStats,
    PlaneStats,
    Region,
    RemoteRegion,
    Transfer,
)
from mrc._transport import first_done as wait_any

if _typing.TYPE_CHECKING:
    from mrc import aio as aio
    from mrc._collectives import Group

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """These load on first use, as numpy and asyncio take longer to import than all the rest."""
        import importlib

        if name == "Group":
            return importlib.import_module("mrc._collectives").Group
        if name == "aio":
            return importlib.import_module("mrc.aio")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("mrc-transport")
        raise AttributeError(f"module 'mrc' has no attribute {name!r}")


__all__ = [
    "ANY_TAG",
    "BufferTooSmall",
    "ConnectError",
    "Connection",
    "ConnectionAborted",
    "ConnectionClosed",
    "ConnectionStats",
    "Endpoint",
    "EndpointStats",
    "Error",
    "Event",
    "Group",
    "Histogram",
    "Notification",
    "PathStats",
    "PeerLost",
    "PlaneStats",
    "Region",
    "RemoteAccessError",
    "RemoteRegion",
    "Transfer",
    "wait_any",
]

_logging.getLogger("mrc").addHandler(_logging.NullHandler())
