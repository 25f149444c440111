"""What the two ends of a copy say to each other.

The sender packs records into frames, so that small files share a message. It lists a batch of entries ahead
of their contents, and the receiver answers with what it already has. Then it settles each entry in the order
listed. The receiver's replies are JSON.
"""

import enum
import json
import mmap
import struct
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import mrc

VERSION = 1
FRAME = 1 << 20
FRAMES_IN_FLIGHT = 32
SMALL = 64 << 10  # a file that travels in one record
BATCH = 256  # entries
BATCHES_AHEAD = 8
FRAME_TAG, REPLY_TAG, TOTAL_TAG = range(3)
REFUSED = -1  # in an answer, in place of the bytes that the receiver has

_HEADER = struct.Struct("<BQI")  # the kind of record, its number, and the length of what follows
_ENTRY = struct.Struct("<BIqIQ")
_SMALLEST_PIECE = 4096


class CopyFailed(mrc.Error):
    """The copy cannot go on."""


class Record(enum.IntEnum):
    SOURCES = 1  # the number of sources; followed by the name of a lone one, with "/" after a folder's
    ENTRY = 2
    ASK = 3  # ends a batch
    PLACE = 4  # settles an entry that has no contents
    SAME = 5  # settles a file that the receiver has
    BEGIN = 6  # the offset to resume from; followed by the entry as it now is
    PIECE = 7  # an offset; followed by the bytes there
    END = 8  # settles a file; followed by the checksum of its pieces
    SKIP = 9  # settles an entry by giving it up
    PROBLEM = 10  # followed by text
    FINISH = 11
    WHOLE = 12  # settles a small file: its checksum, followed by all of it


class Kind(enum.IntEnum):
    FILE = 1
    LINK = 2
    FOLDER = 3
    FOLDER_END = 4  # follows all that is inside, which would disturb the folder's time


class Entry(NamedTuple):
    kind: int
    mode: int
    mtime_ns: int
    size: int
    path: bytes  # begins with the name of its source
    target: bytes = b""  # of a link

    def pack(self) -> bytes:
        head = _ENTRY.pack(self.kind, self.mode, *divmod(self.mtime_ns, 10**9), self.size)
        return head + self.path + b"\0" + self.target

    @classmethod
    def unpack(cls, data: memoryview) -> "Entry":
        kind, mode, seconds, nanoseconds, size = _ENTRY.unpack_from(data)
        path, target = bytes(data[_ENTRY.size :]).split(b"\0")
        return cls(kind, mode, seconds * 10**9 + nanoseconds, size, path, target)


def _frames() -> deque[memoryview]:
    memory = memoryview(mmap.mmap(-1, FRAME * FRAMES_IN_FLIGHT, mmap.MAP_PRIVATE))
    return deque(memory[start : start + FRAME] for start in range(0, len(memory), FRAME))


class FrameWriter:
    def __init__(self, connection: mrc.Connection) -> None:
        self._connection = connection
        self._free = _frames()
        self._sent: deque[tuple[mrc.Transfer[None], memoryview]] = deque()
        self._frame, self._used = self._free.pop(), 0

    def put(self, record: Record, number: int = 0, data: bytes = b"") -> None:
        if self._used + _HEADER.size + len(data) > FRAME:
            self.flush()
        start = self._used + _HEADER.size
        self._frame[start : start + len(data)] = data
        self.commit(record, number, len(data))

    def reserve(self, most: int) -> memoryview:
        """Room for some of `most` bytes, to fill in place before `commit`."""
        if self._used + _HEADER.size + min(most, _SMALLEST_PIECE) > FRAME:
            self.flush()
        start = self._used + _HEADER.size
        return self._frame[start : start + most]

    def commit(self, record: Record, number: int, length: int) -> None:
        _HEADER.pack_into(self._frame, self._used, record, number, length)
        self._used += _HEADER.size + length

    def flush(self) -> None:
        if not self._used:
            return
        self._sent.append((self._connection.send(self._frame[: self._used], FRAME_TAG), self._frame))
        if not self._free or self._sent[0][0].done():
            oldest, frame = self._sent.popleft()
            oldest.wait()
            self._free.append(frame)
        self._frame, self._used = self._free.pop(), 0


def read_frames(connection: mrc.Connection) -> Iterator[memoryview]:
    """Each is valid until the next. A frame's first use is slow, so they are added as data comes."""
    free = _frames()
    posted: deque[tuple[mrc.Transfer[int], memoryview]] = deque()
    while True:
        for _ in range(min(len(free), 2)):
            posted.append((connection.recv(free[-1], FRAME_TAG), free.pop()))
        receive, frame = posted.popleft()
        yield frame[: receive.wait()]
        free.append(frame)


def records(frame: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    end = 0
    while end < len(frame):
        record, number, length = _HEADER.unpack_from(frame, end)
        start = end + _HEADER.size
        end = start + length
        yield record, number, frame[start:end]


def reply(connection: mrc.Connection, kind: str, value: Any) -> mrc.Transfer[None]:
    return connection.send(json.dumps([kind, value]).encode(), REPLY_TAG)
