"""Owns an endpoint's C half, and keeps alive all memory that it may touch."""

import contextlib
import errno
import hmac
import logging
import math
import os
import resource
import threading
from collections.abc import Callable
from typing import NamedTuple

from mrc._endings import loss_error
from mrc._errors import Error
from mrc._events import EventLog
from mrc._native import OK, CData, IPAddress, check, ffi, lib, owning, read_address
from mrc._stats import EndpointStats, read_endpoint_stats
from mrc._timeouts import nanoseconds, slices

logger = logging.getLogger("mrc")

# A sweep looks at every pin, so one is due only after posts of as much weight: their bytes, and this each.
OPERATION_WEIGHT = 1 << 16
_LEAST_SWEEP = 64
_SMALL_BUFFER = 1 << 20
_warned_of_buffers = threading.Event()


class Nic(NamedTuple):
    name: str
    device: int
    address: IPAddress
    up: bool


def _open_error(number: int, options: CData) -> OSError:
    message = f"cannot {ffi.string(options.failed).decode()}: {os.strerror(number)}"
    if number == errno.EMFILE:
        limit, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], options.config.ev_count + 12
        message += f"; an endpoint needs about {needed} descriptors and the limit (ulimit -n) is {limit}"
        message += ", so raise it or lower `paths`"
    elif "port" in message:
        message += f" (port {options.config.port})"
    return OSError(number, message)


class _Names:
    """The local NICs. Apart from Engine so that the event log can use it without a reference cycle."""

    def __init__(self, handle: CData) -> None:
        self._handle = handle

    def nics(self) -> list[Nic]:
        nics = ffi.new("struct mrc_nic[]", lib.MRC_MAX_NICS)
        names = ffi.new("char[][16]", lib.MRC_MAX_NICS)
        check(lib.mrc_endpoint_get_nics(self._handle, nics, names), "list the interfaces")
        return [
            Nic(os.fsdecode(ffi.string(name)), nic.device, read_address(nic.address), nic.up)
            for nic, name in zip(nics, names, strict=True)
            if nic.device
        ]

    def interface_of(self, route: CData) -> str:
        """A route with no device stays within this host."""
        names = {nic.device: nic.name for nic in self.nics()}
        return names.get(route.device, f"#{route.device}") if route.device else "lo"


class Engine:
    """The service thread holds this until it is closed, whatever becomes of the application's objects."""

    def __init__(self, options: CData, secret: bytes | None) -> None:
        handle = ffi.new("struct mrc_endpoint **")
        self.signals = ffi.new("struct mrc_signals *")
        if error := lib.mrc_endpoint_open(options, handle, self.signals):
            raise _open_error(error, options)
        self.handle = owning(handle[0], lib.mrc_endpoint_release)
        config = options.config
        self.port: int = config.port
        self.instance: int = config.instance
        self.ev_count: int = config.ev_count
        self.threads: int = config.shard_count
        self.peer_timeout: float = config.peer_timeout_ns / 1e9
        self.pid = os.getpid()
        self.closing = False
        self.denied: set[int] = set()
        self.drained: set[str] = set()
        self.pins: dict[CData, object] = {}  # by operation, from before it is posted until it has finished
        self.regions: dict[int, CData] = {}  # by key
        self.sweep_credit = 0
        self.on_post: Callable[[], None] | None = None  # called once, at the next post
        names = _Names(self.handle)
        self.nics = names.nics
        self.interface_of = names.interface_of
        self.events = EventLog(self.handle, self.threads, names.interface_of)
        self._secret = secret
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
        for op in self.pins.copy():
            if op.status <= OK:
                self.pins.pop(op, None)
        self.sweep_credit = max(_LEAST_SWEEP, len(self.pins)) * OPERATION_WEIGHT

    def sweep_and_wake(self) -> None:
        self.sweep()
        wake, self.on_post = self.on_post, None
        if wake is not None:
            wake()

    def sweep_if_cheap(self) -> None:
        """For a connection that has ended. Closing each of many must not look at all the others' pins."""
        if len(self.pins) <= _LEAST_SWEEP * _LEAST_SWEEP:
            self.sweep_and_wake()

    def answer_challenges(self) -> None:
        transcript, dialled = ffi.new("uint8_t[]", lib.MRC_TRANSCRIPT_SIZE), ffi.new("bool *")
        while self._secret and (connection := lib.mrc_take_challenge(self.handle, transcript, dialled)):
            # The roles differ, so that neither end's proof can be reflected back to it.
            proofs = [
                hmac.digest(self._secret, role + ffi.buffer(transcript)[:], "sha256")
                for role in (b"mrc 1 dialler", b"mrc 1 listener")
            ]
            lib.mrc_supply_proofs(self.handle, connection, *(proofs if dialled[0] else proofs[::-1]))

    def stats(self) -> EndpointStats:
        native = ffi.new("struct mrc_endpoint_stats *")
        check(lib.mrc_endpoint_get_stats(self.handle, native), "read statistics")
        return read_endpoint_stats(native)

    def deny(self, ev: int, denied: bool) -> None:
        if not 0 <= ev < self.ev_count:
            raise ValueError(f"there is no EV {ev}; this endpoint has 0 to {self.ev_count - 1}")
        if denied and len(self.denied | {ev}) == self.ev_count:
            raise ValueError(f"EV {ev} is the last one allowed")
        (self.denied.add if denied else self.denied.discard)(ev)
        lib.mrc_deny(self.handle, ev, denied)

    def drain(self, interface: str, drained: bool) -> None:
        devices = {nic.name: nic.device for nic in self.nics()}
        if interface not in devices:
            raise ValueError(f"there is no interface {interface!r}; this endpoint uses {', '.join(devices)}")
        (self.drained.add if drained else self.drained.discard)(interface)
        lib.mrc_drain(self.handle, devices[interface], drained)

    def start_closing(self, linger: float) -> None:
        self.closing = True
        lib.mrc_endpoint_shut_down(self.handle, nanoseconds(linger))

    def is_quiet(self, wait_ns: int = 0) -> bool:
        return bool(lib.mrc_endpoint_wait_quiet(self.handle, wait_ns) == OK)

    def close(self, linger: float) -> Error | None:
        """Finishes work until it stands still for `linger`, tells the peers and stops. Returns any loss."""
        losses = ffi.new("struct mrc_losses *")
        try:
            self.start_closing(linger)
            any(self.is_quiet(wait_ns) for wait_ns in slices(math.inf if linger else 0.05))
        finally:
            with contextlib.suppress(KeyboardInterrupt):
                self.start_closing(0)
            lib.mrc_endpoint_close(self.handle)
            self.pins.clear()
            self.regions.clear()
            lib.mrc_endpoint_take_losses(self.handle, losses)
        return loss_error(losses, self.peer_timeout)
