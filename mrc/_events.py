"""The bounded stream of changes to paths and planes."""

import collections
import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mrc._native import CData, ffi, lib, read_address

logger = logging.getLogger("mrc")

KINDS = (
    "path_skipped",
    "path_dead",
    "path_lossy",
    "path_revived",
    "path_denied",
    "path_allowed",
    "plane_up",
    "plane_silent",
    "plane_link_down",
    "plane_drained",
    "payload_reduced",
    "gso_refused",
    "unread_dropped",
)


@dataclass(frozen=True, slots=True)
class Event:
    """`time` is as `time.time()`. `path` is the EV's index in path events, and None in the others."""

    serial: int
    time: float
    kind: str
    connection: int
    interface: str
    local: str
    remote: str
    path: int | None
    detail: str


def plain_event(event: Event) -> dict[str, Any]:
    return {name: getattr(event, name) for name in Event.__match_args__}


def _detail(native: CData) -> str:
    if native.kind == lib.MRC_EVENT_PAYLOAD_REDUCED:
        return f"the path's MTU is below the interface's, so packets carry {native.detail} bytes"
    if native.kind == lib.MRC_EVENT_GSO_REFUSED:
        return f"the device refuses GSO ({os.strerror(native.detail)}), so packets are sent singly"
    if native.kind == lib.MRC_EVENT_UNREAD_DROPPED:
        return "nobody accepts connections here, so what departed peers left unread makes way for new ones"
    return ""


class EventLog:
    """Merges the engine threads' events, keeps the latest, and logs each once."""

    def __init__(self, endpoint: CData, threads: int, interface_of: Callable[[CData], str]) -> None:
        self._endpoint = endpoint
        self._interface_of = interface_of
        self._cursors = [0] * threads
        self._kept: collections.deque[Event] = collections.deque(maxlen=lib.MRC_MAX_EVENTS)
        self._serial = 0
        self._counts = dict.fromkeys(KINDS, 0)
        self._lock = threading.Lock()

    def after(self, serial: int) -> list[Event]:
        self.collect()
        with self._lock:
            return [event for event in self._kept if event.serial > serial]

    def counts(self) -> tuple[dict[str, int], int]:
        """How many of each kind there have been, and how many more were overwritten before being read."""
        self.collect()
        with self._lock:
            return dict(self._counts), self._serial - sum(self._counts.values())

    def collect(self) -> None:
        with self._lock:
            fetched = sorted(self._fetch(), key=lambda event: event.time_ns)
            epoch = time.time() - time.monotonic()  # once, so that a pause cannot put the times out of order
            fresh = [self._keep(native, epoch) for native in fetched]
        for event in fresh:
            level = logging.INFO if event.kind in ("plane_up", "plane_drained") else logging.WARNING
            logger.log(
                level if event.path is None else logging.DEBUG,
                "%s: %s to %s%s%s",
                event.kind.replace("_", " "),
                event.interface,
                event.remote,
                "" if event.path is None else f", EV {event.path}",
                f": {event.detail}" if event.detail else "",
            )

    def _fetch(self) -> list[CData]:
        fetched = []
        one = ffi.new("struct mrc_event *")
        for thread, cursor in enumerate(self._cursors):
            if not lib.mrc_endpoint_get_events(self._endpoint, thread, cursor, one, 1):
                continue
            events = ffi.new("struct mrc_event[]", lib.MRC_MAX_EVENTS)
            count = lib.mrc_endpoint_get_events(self._endpoint, thread, cursor, events, len(events))
            # A gap in the serials is how a reader learns that it has missed events.
            self._serial += events[0].serial - cursor
            self._cursors[thread] = events[count - 1].serial + 1
            fetched += [ffi.new("struct mrc_event *", events[index]) for index in range(count)]
        return fetched

    def _keep(self, native: CData, epoch: float) -> Event:
        self._serial += 1
        event = Event(
            serial=self._serial,
            time=epoch + native.time_ns / 1e9,
            kind=KINDS[native.kind],
            connection=native.connection,
            interface=self._interface_of(native.route),
            local=str(read_address(native.route.local)),
            remote=str(read_address(native.route.remote)),
            path=native.detail if native.kind < lib.MRC_EVENT_PLANE_UP else None,
            detail=_detail(native),
        )
        self._kept.append(event)
        self._counts[event.kind] += 1
        return event
