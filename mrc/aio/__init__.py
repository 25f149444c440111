"""The interface of `mrc` on asyncio, with the same names.

What blocks there is awaited here. A data call starts its work when called, and returns an awaitable. It runs
on any event loop, driven by descriptors.
"""

from mrc.aio._connection import Connection
from mrc.aio._endpoint import Endpoint
from mrc.aio._server import Server
from mrc.aio._streams import create_connection, create_server, open_connection, start_server
from mrc.aio._transfer import Transfer
from mrc.aio._waiting import wait_any

__all__ = [
    "Connection",
    "Endpoint",
    "Server",
    "Transfer",
    "create_connection",
    "create_server",
    "open_connection",
    "start_server",
    "wait_any",
]
