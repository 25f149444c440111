"""The end that writes the destination."""

import dataclasses
import errno
import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import mrc
from mrc._tools.cp._destination import Destination
from mrc._tools.cp._incoming import Basis, Incoming, find_basis, keep, put_small, with_fingerprint
from mrc._tools.cp._orders import Orders
from mrc._tools.cp._tally import Tally
from mrc._tools.cp._wire import (
    BATCH,
    BATCHES_AHEAD,
    REFUSED,
    TOTAL_TAG,
    CopyFailed,
    Entry,
    Kind,
    Record,
    read_frames,
    records,
    reply,
)

_FULL = errno.ENOSPC, errno.EDQUOT
_NO_BASIS = Basis()


@dataclasses.dataclass(slots=True)
class _Listed:
    entry: Entry
    path: bytes
    basis: Basis = _NO_BASIS
    refused: bool = False


class Receiver:
    def __init__(self, connection: mrc.Connection, orders: Orders, tally: Tally) -> None:
        self._connection, self._orders, self._tally = connection, orders, tally
        self._opened: Destination | None = None
        self._batch: list[_Listed] = []
        self._listed: deque[_Listed] = deque()  # answered, but not settled
        self._serial = 0  # of the first of those
        self._new_folder: bytes | None = None  # the outermost that this copy has made and is still listing
        self._refused_folder: bytes | None = None
        self._file: Incoming | None = None
        self._reached = 0  # in that file

    @property
    def _destination(self) -> Destination:
        if self._opened is None:
            raise ValueError("an entry came before the sources")
        return self._opened

    def run(self) -> None:
        try:
            self._receive_all()
        except CopyFailed as error:
            with suppress(mrc.Error):
                reply(self._connection, "failed", str(error)).wait()
            raise
        finally:
            if self._file is not None:
                self._file.close()
            if self._opened is not None:
                self._opened.close()

    def _receive_all(self) -> None:
        counts, total = self._tally.counts, self._connection.recv(tag=TOTAL_TAG)
        listing: dict[int, Callable[[int, memoryview], None]] = {
            Record.SOURCES: self._on_sources,
            Record.ENTRY: self._on_entry,
            Record.ASK: self._on_ask,
            Record.PROBLEM: lambda _, text: self._tally.problem(str(json.loads(bytes(text)))),
        }
        for frame in read_frames(self._connection):
            for record, number, data in records(frame):
                if record in listing:
                    listing[record](number, data)
                elif record != Record.FINISH:
                    self._on_first_listed(record, number, data)
                else:
                    total.cancel()
                    reply(self._connection, "done", [counts.files, counts.files_skipped])
                    return
            if self._orders.count and counts.bytes_total is None and total.done():
                with suppress(mrc.Error):
                    counts.bytes_total = int(total.wait())

    def _on_sources(self, count: int, lone: memoryview) -> None:
        if self._opened is not None:
            raise ValueError("the sources came twice")
        if count:
            self._opened = Destination(self._orders, count, bytes(lone))
        reply(self._connection, "ready", self._opened.identity if self._opened else "")

    def _on_entry(self, _: int, data: memoryview) -> None:
        if len(self._batch) + len(self._listed) >= BATCH * BATCHES_AHEAD:
            raise ValueError("too many entries are unsettled")
        entry = Entry.unpack(data)
        self._batch.append(_Listed(entry, self._destination.admit(entry)))

    def _on_ask(self, *_: object) -> None:
        """Lengths go first, so that both ends work out their fingerprints at once."""
        batch, self._batch = self._batch, []
        for listed in batch:
            try:
                self._survey(listed)
            except OSError as error:
                self._refuse(listed, error, -1)
                if listed.entry.kind == Kind.FOLDER:
                    self._refused_folder = listed.path + b"/"
        answers = [(REFUSED if each.refused else each.basis.length, each.basis.whole) for each in batch]
        reply(self._connection, "has", answers)
        for listed in batch:
            if listed.basis.length:
                with suppress(OSError):  # then it matches nothing
                    listed.basis = with_fingerprint(*self._destination.locate(listed.path), listed.basis)
                reply(self._connection, "fingerprint", listed.basis.fingerprint)
        self._listed += batch

    def _survey(self, listed: _Listed) -> None:
        entry, path = listed.entry, listed.path
        if self._refused_folder and (path + b"/").startswith(self._refused_folder):
            listed.refused = True
            return
        is_new = self._new_folder is not None and path.startswith(self._new_folder)
        if entry.kind == Kind.FOLDER:
            if self._destination.make_folder(path) and not is_new:
                self._new_folder = path + b"/"
        elif entry.kind != Kind.FOLDER_END and not is_new:
            listed.basis = find_basis(*self._destination.locate(path), entry)

    def _on_first_listed(self, record: int, number: int, data: memoryview) -> None:
        listed = self._listed[0]
        try:
            if not listed.refused:
                self._apply(listed, record, number, data)
        except OSError as error:
            self._discard()
            self._refuse(listed, error, self._serial)
        if record != Record.PIECE and record != Record.BEGIN:
            self._discard()
            self._listed.popleft()
            self._serial += 1

    def _apply(self, listed: _Listed, record: int, number: int, data: memoryview) -> None:
        counts, entry, file = self._tally.counts, listed.entry, self._file
        if record == Record.WHOLE and entry.kind == Kind.FILE:
            put_small(*self._destination.locate(listed.path), entry, data, number)
            counts.files += 1
            counts.bytes_sent += entry.size
        elif record == Record.PIECE and file:
            file.write(number, data)
            counts.bytes_sent += len(data)
            counts.bytes_skipped += number - self._reached
            self._reached = number + len(data)
        elif record == Record.BEGIN and not file and entry.kind == Kind.FILE:
            listed.entry, self._reached = Entry.unpack(data), 0
            self._file = Incoming(*self._destination.locate(listed.path), listed.entry, listed.basis, number)
        elif record == Record.END and file:
            file.finish(bytes(data))
            self._file = None
            counts.files += 1
            counts.bytes_skipped += entry.size - self._reached
        elif record == Record.SAME and listed.basis.whole:
            keep(*self._destination.locate(listed.path), entry, listed.basis)
            counts.files_skipped += 1
            counts.bytes_skipped += entry.size
        elif record == Record.PLACE and entry.kind == Kind.LINK:
            self._destination.make_link(listed.path, entry)
            counts.files += 1
        elif record == Record.PLACE and entry.kind == Kind.FOLDER_END:
            if b"/" not in entry.path and not self._tally.problems:
                self._destination.unmark()
            self._destination.finish_folder(listed.path, entry)
        elif record != Record.SKIP and (record, entry.kind) != (Record.PLACE, Kind.FOLDER):
            raise ValueError(f"record {record} is out of place")

    def _discard(self) -> None:
        if self._file is not None:
            self._file.discard()
            self._file = None

    def _refuse(self, listed: _Listed, error: OSError, serial: int) -> None:
        text = self._destination.describe(listed.path, error)
        if error.errno in _FULL:
            raise CopyFailed(text)
        listed.refused = True
        self._tally.problem(text)
        reply(self._connection, "problem", [serial, text])
