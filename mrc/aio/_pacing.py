"""Keeps a crowd of new streams from swamping a server with handshakes and probes, until all time out."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

_AT_ONCE = 32
_LONGEST_TURN = 1.0  # or at a silent server, each 32 would add a whole timeout

_gates = weakref.WeakValueDictionary[Hashable, asyncio.Semaphore]()


@asynccontextmanager
async def turn_to_dial(*route: Hashable) -> AsyncIterator[None]:
    gate = _gates.setdefault((asyncio.get_running_loop(), route), asyncio.Semaphore(_AT_ONCE))
    await gate.acquire()
    held = [gate]

    def release() -> None:
        if held:
            held.pop().release()

    timer = asyncio.get_running_loop().call_later(_LONGEST_TURN, release)
    try:
        yield
    finally:
        timer.cancel()
        release()
