"""Lists of frames on a stream: their number, their sizes, and then their bytes."""

import asyncio
import struct
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any, cast

import numpy as np

_WORD = struct.Struct("<Q")
_SMALL = 64 << 10
_SLICE = 1 << 20  # of a large frame, that the transport copies at a time
_MOST_FRAMES = 1 << 24


class Frames(asyncio.BufferedProtocol):
    """It reads one message ahead, which is also how it learns that an idle stream has ended."""

    def __init__(self, on_made: Callable[["Frames"], None] = lambda _: None) -> None:
        self._on_made = on_made
        self._steps = self._parse()
        self._room = next(self._steps)
        self._messages: deque[list[memoryview]] = deque()
        self._arrived = asyncio.Event()
        self._unsent: deque[memoryview] = deque()
        self._may_write = True
        self._close_when_sent = False
        self._lost = asyncio.Event()
        self.error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._on_made(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.error = error
        self._unsent.clear()
        self._steps.close()
        self._lost.set()
        self._arrived.set()

    def _parse(self) -> Generator[memoryview, None, None]:
        """Yields each buffer that is to be filled."""
        while True:
            yield (word := memoryview(bytearray(_WORD.size)))
            if not 0 < (count := _WORD.unpack(word)[0]) <= _MOST_FRAMES:
                raise ConnectionError("the peer does not speak Dask's protocol")
            yield (sizes := memoryview(bytearray(count * _WORD.size)))
            # Each frame has its own memory, so that an array does not keep its neighbours alive.
            frames = [np.empty(size, np.uint8).data for (size,) in _WORD.iter_unpack(sizes)]
            yield from filter(None, frames)
            self._messages.append(frames)
            del frames
            self._arrived.set()
            if len(self._messages) > 1:
                self.transport.pause_reading()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room

    def buffer_updated(self, nbytes: int) -> None:
        self._room = self._room[nbytes:] or next(self._steps)

    async def read(self) -> list[memoryview] | None:
        """None once the stream has ended."""
        while not self._messages and not self._lost.is_set():
            self._arrived.clear()
            await self._arrived.wait()
        self.transport.resume_reading()
        return self._messages.popleft() if self._messages else None

    def write(self, frames: Sequence[memoryview]) -> int:
        """Like Dask's TCP comm it does not wait, and keeps large frames without copying them."""
        sizes = [len(frame) for frame in frames]
        small: list[Any] = [struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)]
        for frame in frames:
            if len(frame) <= _SMALL:
                small.append(frame)
            else:
                self._unsent += memoryview(b"".join(small)), frame
                small = []
        self._unsent.append(memoryview(b"".join(small)))
        self._feed()
        return sum(sizes) + _WORD.size * (len(sizes) + 1)

    def _feed(self) -> None:
        while self._unsent and self._may_write and not self.transport.is_closing():
            part = self._unsent.popleft()
            if len(part) > _SLICE:
                self._unsent.appendleft(part[_SLICE:])
            self.transport.write(part[:_SLICE])
        if self._close_when_sent and not self._unsent:
            self.transport.close()

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._feed()

    @property
    def is_closing(self) -> bool:
        return self._close_when_sent or self.transport.is_closing()

    @property
    def has_unread(self) -> bool:
        return bool(self._messages)

    def close(self) -> None:
        self._close_when_sent = True
        self._feed()

    def abort(self) -> None:
        """Dask counts on what it has written still arriving, as it does from a closed socket."""
        self._unsent.clear()
        self.transport.close()
        self.connection_lost(None)

    async def wait_closed(self) -> None:
        await self._lost.wait()
