"""Snapshots and events as JSON lines."""

import contextlib
import json
import logging
import math
import os
import threading
from collections.abc import Iterable
from typing import Self, TextIO

from mrc._transport import BaseEndpoint, Record, Timeout, handle_of, seconds
from mrc.telemetry._source import checked_limits

logger = logging.getLogger("mrc")

_SCHEMA_VERSION = 1
_SHORTEST_INTERVAL = 0.01


def format_line(kind: str, fields: Record) -> str:
    line = {"schema_version": _SCHEMA_VERSION, "type": kind, **fields}
    return json.dumps(line, separators=(",", ":"), allow_nan=False) + "\n"


class LineFormatter:
    """Turns successive readings of one endpoint into lines. `serial` is that of the last event."""

    def __init__(self) -> None:
        self.serial = 0

    def format(self, events: Iterable[Record], reading: Record) -> str:
        lines = []
        for event in events:
            origin = {"pid": reading["pid"], "port": reading["port"]}
            lines.append(
                format_line("event", {**origin, **event, "missed": event["serial"] - self.serial - 1})
            )
            self.serial = event["serial"]
        return "".join(lines) + format_line("snapshot", reading)


class JsonLinesWriter:
    """From a thread of its own, appends new events and a snapshot to `file`: now, every `interval`, and last.

    It stops when it or the endpoint is closed. A snapshot lists up to `connections` connections, and the
    paths of the first `paths` of those. With an `interval` of None, only `write` and `close` append.
    """

    def __init__(
        self,
        endpoint: BaseEndpoint,
        file: str | os.PathLike[str] | TextIO,
        *,
        interval: Timeout = 1.0,
        connections: int = 32,
        paths: int = 0,
    ) -> None:
        self._handle = handle_of(endpoint)
        self._connections, self._paths = checked_limits(connections, paths)
        self._interval = seconds(interval)
        if self._interval < _SHORTEST_INTERVAL:
            raise ValueError(f"interval is {interval}; allowed: None, or {_SHORTEST_INTERVAL} s or more")
        self._owned = contextlib.ExitStack()
        if isinstance(file, str | os.PathLike):
            file = self._owned.enter_context(open(file, "a", encoding="ascii"))  # noqa: SIM115
        elif not hasattr(file, "write"):
            raise TypeError(f"file must be a path or a text file, not {type(file).__name__}")
        self._file = file
        self._formatter = LineFormatter()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        if self._interval < math.inf:
            with self._owned:  # A file that cannot be written fails here, where the caller sees it.
                self.write()
                self._owned = self._owned.pop_all()
            self._thread = threading.Thread(target=self._run, name=f"mrc-lines-{endpoint.port}", daemon=True)
            self._thread.start()

    def write(self) -> None:
        """Appends the events since the last time, then a snapshot, and flushes."""
        with self._lock:
            if self._closed.is_set():
                raise ValueError("the writer is closed")
            self._append()

    def _append(self) -> None:
        serial = self._formatter.serial
        events = self._handle.events(serial)
        reading = self._handle.snapshot(connections=self._connections, paths=self._paths)
        try:
            self._file.write(self._formatter.format(events, reading))
        except BaseException:
            self._formatter.serial = serial
            raise
        self._file.flush()

    def _run(self) -> None:
        """A full disk may not stay full, so it keeps trying, and logs each outage once."""
        failing = last = False
        while not last and not self._closed.wait(self._interval):
            last = self._handle.closing
            try:
                with self._lock:
                    self._append()
                failing = False
            except (OSError, ValueError) as error:
                if not failing:
                    logger.warning("cannot write the telemetry of port %d: %s", self._handle.port, error)
                failing = True

    def close(self) -> None:
        """Writes once more, and closes the file if it was given as a path."""
        if self._closed.is_set() or self._handle.is_inherited():
            return
        self._closed.set()
        if self._thread is not None:
            self._thread.join()
        with self._lock, self._owned:
            self._append()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
