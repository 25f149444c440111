"""The end that reads the sources."""

import itertools
import json
import os
import stat
import threading
from collections import deque
from contextlib import suppress
from typing import Any

import mrc
from mrc._tools.cp._contents import Checksum, extents, fingerprint, small_checksum, state_of
from mrc._tools.cp._orders import Orders
from mrc._tools.cp._sources import Source, entry_for, find_sources, walk
from mrc._tools.cp._tally import Tally, describe
from mrc._tools.cp._wire import (
    BATCH,
    BATCHES_AHEAD,
    FRAME,
    REFUSED,
    REPLY_TAG,
    SMALL,
    TOTAL_TAG,
    CopyFailed,
    Entry,
    FrameWriter,
    Kind,
    Record,
)

_CHANGED = "changed while it was being copied"
_MISSIZED = "does not have the size that its file system states"
_PAGE = 4096


def _open(location: bytes, entry: Entry) -> int:
    """It may have become a link or a FIFO since it was listed."""
    return os.open(location, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW * (b"/" in entry.path))


def _check_unchanged(file: int, status: os.stat_result) -> None:
    if state_of(os.fstat(file)) != state_of(status):
        raise OSError(_CHANGED)


class Sender:
    def __init__(self, connection: mrc.Connection, orders: Orders, tally: Tally) -> None:
        self._connection, self._orders, self._tally = connection, orders, tally
        self._frames = FrameWriter(connection)
        self._reply = connection.recv(tag=REPLY_TAG)
        self._replies: dict[str, deque[Any]] = {k: deque() for k in ("ready", "has", "fingerprint", "done")}
        self._serial = 0  # of the entry being settled
        self._refused = -1  # the latest that the receiver has given up

    def run(self) -> None:
        try:
            self._send_all()
        except mrc.ConnectionClosed:
            while True:  # the receiver's last words say why
                self._read_reply()

    def _send_all(self) -> None:
        orders = self._orders
        sources = find_sources(
            orders.source_paths(),
            expand=bool(orders.source_host),
            recursive=orders.recursive,
            complain=self._complain,
        )
        lone = b"".join(each.name + b"/" * stat.S_ISDIR(each.status.st_mode) for each in sources[:1])
        self._frames.put(Record.SOURCES, len(sources), lone)
        destination = self._await("ready")
        if orders.count:
            threading.Thread(target=self._count, args=(sources, destination), daemon=True).start()
        entries = itertools.chain.from_iterable(walk(each, destination, self._complain) for each in sources)
        listed: deque[list[tuple[bytes, Entry]]] = deque()
        while batch := list(itertools.islice(entries, BATCH)):
            for _, entry in batch:
                self._frames.put(Record.ENTRY, 0, entry.pack())
            self._frames.put(Record.ASK)
            self._frames.flush()
            listed.append(batch)
            if len(listed) == BATCHES_AHEAD:
                self._settle(listed.popleft())
        while listed:
            self._settle(listed.popleft())
        self._frames.put(Record.FINISH)
        self._tally.counts.files, self._tally.counts.files_skipped = map(int, self._await("done"))

    def _count(self, sources: list[Source], destination: str) -> None:
        total = sum(entry.size for each in sources for _, entry in walk(each, destination, lambda *_: None))
        self._tally.counts.bytes_total = total
        with suppress(mrc.Error):  # the copy may be over
            self._connection.send(b"%d" % total, TOTAL_TAG)

    def _settle(self, batch: list[tuple[bytes, Entry]]) -> None:
        for (location, entry), (has, whole) in zip(batch, self._await("has"), strict=True):
            if has == REFUSED:
                self._frames.put(Record.SKIP)
            elif entry.kind != Kind.FILE:
                self._frames.put(Record.PLACE)
            elif has or whole or entry.size > SMALL or not self._settle_small(location, entry):
                self._settle_file(location, entry, has, whole)
            self._serial += 1

    def _settle_small(self, location: bytes, entry: Entry) -> bool:
        """The short way, for a file without holes that is still as it was listed."""
        try:
            file = _open(location, entry)
            try:
                data, status = os.pread(file, entry.size + 1, 0), os.fstat(file)
            finally:
                os.close(file)
        except OSError:
            return False
        listed = stat.S_IFREG | entry.mode, entry.mtime_ns, entry.size, entry.size
        if (status.st_mode, status.st_mtime_ns, status.st_size, len(data)) != listed:
            return False
        if entry.size > max(status.st_blocks * 512, _PAGE):
            return False
        self._frames.put(Record.WHOLE, small_checksum(data), data)
        self._tally.counts.bytes_sent += entry.size
        return True

    def _settle_file(self, location: bytes, entry: Entry, has: int, whole: bool) -> None:
        """The receiver `has` so many bytes: of a `whole` file that looks the same, or of a partial one."""
        unread = bool(has)  # its fingerprint of them
        try:
            file = _open(location, entry)
            try:
                status = os.fstat(file)
                if not stat.S_ISREG(status.st_mode):
                    raise OSError(_CHANGED)
                now, same = entry_for(Kind.FILE, status, entry.path), False
                if has:
                    ours, unread = fingerprint(file, has), False
                    same = self._await("fingerprint") == ours and now == entry
                if whole and (same or (not has and now == entry)):
                    self._tally.counts.bytes_skipped += has
                    record, checksum = Record.SAME, b""
                else:
                    record, checksum = Record.END, self._send_pieces(file, now, status, has if same else 0)
                has_more = os.pread(file, 1, status.st_size)  # as in /proc
                _check_unchanged(file, status)
                if has_more:
                    raise OSError(_MISSIZED)
            finally:
                os.close(file)
        except mrc.Error:
            raise
        except OSError as error:
            self._complain(location, error)
            record, checksum = Record.SKIP, b""
            if unread:
                self._await("fingerprint")
        self._frames.put(record, 0, checksum)

    def _send_pieces(self, file: int, entry: Entry, status: os.stat_result, start: int) -> bytes:
        frames, counts, checksum, size = self._frames, self._tally.counts, Checksum(), entry.size
        frames.put(Record.BEGIN, start, entry.pack())
        done = 0
        for offset, stop in extents(file, start, size):
            counts.bytes_skipped += offset - done
            while offset < stop and self._refused != self._serial:
                room = frames.reserve(stop - offset)
                if not (length := os.preadv(file, [room], offset)):
                    _check_unchanged(file, status)
                    raise OSError(_MISSIZED)
                checksum.add(offset, room[:length])
                frames.commit(Record.PIECE, offset, length)
                offset += length
                counts.bytes_sent += length
                if size > FRAME:
                    self._look_up_from(file, status)
            done = stop
        counts.bytes_skipped += size - done
        return checksum.digest()

    def _look_up_from(self, file: int, status: os.stat_result) -> None:
        """So that the rest of a large file is not sent in vain."""
        while self._reply.done():
            self._read_reply()
        _check_unchanged(file, status)

    def _complain(self, location: bytes, error: OSError | str) -> None:
        text = describe(self._orders.source_host, location, error)
        self._tally.problem(text)
        self._frames.put(Record.PROBLEM, 0, json.dumps(text).encode())

    def _await(self, kind: str) -> Any:
        while not self._replies[kind]:
            if not self._reply.done():
                self._frames.flush()
            self._read_reply()
        return self._replies[kind].popleft()

    def _read_reply(self) -> None:
        kind, value = json.loads(self._reply.wait())
        if kind == "failed":
            raise CopyFailed(value)
        if kind == "problem":
            self._refused, text = value
            self._tally.problem(str(text))
        else:
            self._replies[kind].append(value)
        self._reply = self._connection.recv(tag=REPLY_TAG)
