"""Owns the library's endpoint, and keeps alive all memory that it may touch."""

import json
import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from mrc._transport._calls import Ledger
from mrc._transport.environment import nobody_logs
from mrc._transport.native import (
    NULL,
    PENDING,
    CData,
    IPAddress,
    array_of,
    check,
    decode,
    encode,
    failure,
    ffi,
    filled,
    lib,
    owning,
    read_address,
)
from mrc._transport.options import Options
from mrc._transport.stats import EndpointStats, read_endpoint_stats
from mrc._transport.timeouts import slices

logger = logging.getLogger("mrc")

Record: TypeAlias = dict[str, Any]

MOST_CONNECTIONS: int = lib.MRC_MAX_CONNECTIONS * lib.MRC_MAX_THREADS
MOST_WITH_PATHS: int = lib.MRC_MAX_LISTED_PATHS
_OPERATION_WEIGHT = 1 << 16  # what a post takes of the ledger's credit, besides its bytes
_LEAST_SWEEP = 64
_SMALL_BUFFER = 1 << 20
_MISTAKES = ("peer refused", "nothing excluded")  # of set-up, which nothing else would tell of
_warned_of_buffers = threading.Event()


class Interface(NamedTuple):
    name: str
    device: int
    address: IPAddress
    up: bool
    tunnel: bool


class EndpointHandle:
    """The service thread holds this until it is closed, whatever becomes of the application's objects."""

    def __init__(self, options: Options) -> None:
        made = ffi.new("mrc_endpoint **")
        check(lib.mrc_endpoint_open(options.pointer, made))
        self.pointer = owning(made[0], lib.mrc_endpoint_release)
        info = filled(lib.mrc_endpoint_get_info, self.pointer, "mrc_endpoint_info")
        self.port: int = info.port
        self.ev_count: int = info.ev_count
        self.peer_timeout: float = info.peer_timeout_ns / 1e9
        self.pid = os.getpid()
        self.closing = False
        self.ledger = Ledger()
        self._unfinished = 0  # at the latest sweep
        self.regions: dict[CData, CData] = {}
        self.on_post: Callable[[], None] | None = None  # called once, at the next post
        self._warn_of_small_buffers()

    def _warn_of_small_buffers(self) -> None:
        stats = self.stats()
        if stats.receive_buffer < _SMALL_BUFFER and not _warned_of_buffers.is_set():
            _warned_of_buffers.set()
            logger.warning(
                "the receive buffer is only %d bytes, which limits fast links; raise the limits with "
                "`sysctl -w net.core.rmem_max=4194304 net.core.wmem_max=4194304`",
                stats.receive_buffer,
            )

    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, which must leave the parent's connections alone."""
        return self.pid != os.getpid()

    def sweep(self) -> None:
        """Unpins what has finished without anyone waiting for it."""
        self._unfinished = self.ledger.sweep()
        self.ledger.credit = max(_LEAST_SWEEP, self._unfinished) * _OPERATION_WEIGHT

    def sweep_and_wake(self) -> None:
        self.sweep()
        wake, self.on_post = self.on_post, None
        if wake is not None:
            wake()

    def sweep_if_cheap(self) -> None:
        """For a connection that has ended. Closing each of many must not look at all the others' pins."""
        if self._unfinished <= _LEAST_SWEEP * _LEAST_SWEEP:
            self.sweep_and_wake()

    def address(self) -> str:
        text = ffi.new("char[]", lib.MRC_ADDRESS_SIZE)
        check(lib.mrc_endpoint_get_address(self.pointer, text, len(text)))
        return decode(text)

    def interfaces(self) -> list[Interface]:
        array, items = array_of("mrc_interface", lib.MRC_MAX_NICS)
        check(lib.mrc_endpoint_get_interfaces(self.pointer, array))
        return [
            Interface(decode(item.name), item.device, read_address(item.address), item.up, item.tunnel)
            for item in items[0 : array.count]
        ]

    def stats(self) -> EndpointStats:
        return read_endpoint_stats(filled(lib.mrc_endpoint_get_stats, self.pointer, "mrc_endpoint_stats"))

    def _record(self, call: Callable[..., int], *arguments: object) -> Record:
        text = ffi.new("char **")
        try:
            check(call(self.pointer, *arguments, text))
            return dict(json.loads(ffi.string(text[0])))
        finally:
            lib.mrc_free(text[0])

    def snapshot(
        self, *, connections: int = MOST_CONNECTIONS, paths: int = MOST_WITH_PATHS, first: Sequence[int] = ()
    ) -> Record:
        """Lists up to `connections`, the ids in `first` ahead. The first `paths` list their paths."""
        return self._record(lib.mrc_endpoint_snapshot, connections, paths, list(first) or NULL, len(first))

    def events(self, after: int) -> list[Record]:
        return list(self._record(lib.mrc_endpoint_events, min(max(after, 0), 2**64 - 1))["events"])

    def event_counts(self) -> tuple[dict[str, int], int]:
        """How many of each kind there have been, and how many more were overwritten before being read."""
        record = self._record(lib.mrc_endpoint_events, 2**64 - 1)
        return record["counts"], record["missed"]

    def log_events(self) -> None:
        line = ffi.new("char[512]")
        while (level := lib.mrc_endpoint_next_log_line(self.pointer, line, len(line))) > 0:
            logger.log(level, "%s", text := decode(line))
            if text.startswith(_MISTAKES) and nobody_logs() and logger.isEnabledFor(level) and sys.stderr:
                print(f"mrc: {text}", file=sys.stderr)

    def deny(self, ev: int, denied: bool) -> None:
        check(lib.mrc_endpoint_deny(self.pointer, ev, denied))

    def drain(self, interface: str, drained: bool) -> None:
        check(lib.mrc_endpoint_drain(self.pointer, encode(interface), drained))

    def share_port(self, first_byte: int) -> int:
        return check(lib.mrc_endpoint_share_port(self.pointer, first_byte))

    def accept_fd(self) -> int:
        return check(lib.mrc_endpoint_accept_fd(self.pointer))

    def shut_down(self, wait_ns: int = 0) -> bool:
        """Starts closing, or goes on with it. Returns whether every connection has ended."""
        self.closing = True
        return bool(lib.mrc_endpoint_shutdown(self.pointer, wait_ns) != PENDING)

    def close(self, *, abort: bool) -> Exception | None:
        """Returns the error for any work that was lost. An interrupt aborts what is left."""
        self.closing = True
        try:
            if not abort:
                any(self.shut_down(wait_ns) for wait_ns in slices(math.inf))
        finally:
            status = lib.mrc_endpoint_abort(self.pointer)
            lost = failure(status) if status else None
            self.ledger.sweep()
            self.regions.clear()
        return lost
