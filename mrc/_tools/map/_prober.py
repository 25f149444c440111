"""Sends probes at a steady rate and counts what comes back."""

import array
import contextlib
import itertools
import selectors
import socket
import struct
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Self

from mrc._profile import IPAddress, Path
from mrc._tools.map import _wire
from mrc._tools.map._wire import End

_IP_PKTINFO, _IPV6_FLOWINFO, _SO_TIMESTAMPNS = 8, 11, 35
_TIMESPEC = struct.Struct("ll")
_IDENTIFIERS = 1 << 16
_BURST = 8
# A peer that pauses must not overflow its socket, which would read as loss. So no more than this many probes
# go unanswered in any such time.
_WINDOW, _WINDOW_SECONDS = 128, 0.25
_DEAD_AFTER = 20  # probes without a single answer


@dataclass(eq=False)
class Flow:
    """The addresses, ports and label that select one path, and what has become of the probes on it."""

    interface: str
    local: IPAddress
    socket: socket.socket
    target: End
    peer: str | None  # None for a mirror, whose probes come back by themselves
    ev: int | None = None
    flow_label: int = 0
    path: Path | None = None  # known only with source routes
    translated: bool = False

    sent: int = 0
    rtts: "array.array[float]" = field(default_factory=lambda: array.array("f"))
    send_error: str | None = None
    give_up_at: float = float("inf")

    def __post_init__(self) -> None:
        self.source = End(self.local, self.socket.getsockname()[1])
        device, packed = socket.if_nametoindex(self.interface), self.local.packed
        if self.local.version == 4:
            self.notes = [(socket.IPPROTO_IP, _IP_PKTINFO, struct.pack("I4s4x", device, packed))]
        else:
            self.notes = [(socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, struct.pack("16sI", packed, device))]
            if self.flow_label:
                self.notes.append((socket.IPPROTO_IPV6, _IPV6_FLOWINFO, self.flow_label.to_bytes(4)))
        self.destination = str(self.target.address), self.target.port

    @property
    def lost(self) -> int:
        return self.sent - len(self.rtts)

    def is_reply(self, packet: bytes, sender_port: int) -> bool:
        if self.peer is None:
            return _wire.is_intact(packet, _wire.REQUEST, self.source, self.target)
        if self.translated:  # The answer's ICRC covers addresses that we cannot know.
            return len(packet) == _wire.SIZE and packet[0] == _wire.ANSWER
        return _wire.is_intact(packet, _wire.ANSWER, End(self.target.address, sender_port), self.source)


class Prober:
    """Owns the sockets. `timeout` is how long the last probe of a run may take."""

    def __init__(self, rate: int, timeout: float) -> None:
        self._interval, self._timeout = 1 / rate, timeout
        self._selector = selectors.DefaultSelector()
        self._sockets: dict[Hashable, socket.socket] = {}
        self._identifiers = itertools.cycle(range(_IDENTIFIERS))
        self._unanswered: dict[int, tuple[Flow, int]] = {}
        self._recent: OrderedDict[int, float] = OrderedDict()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sockets()
        self._selector.close()

    def close_sockets(self) -> None:
        while self._sockets:
            _, each = self._sockets.popitem()
            self._selector.unregister(each)
            each.close()

    def socket(self, version: int, port: int, name: Hashable = None) -> socket.socket:
        """The socket for a source port. Port 0 picks one, and `name` tells such sockets apart."""
        key = version, port, name
        if key not in self._sockets:
            made = socket.socket(socket.AF_INET if version == 4 else socket.AF_INET6, socket.SOCK_DGRAM)
            self._sockets[key] = made
            self._selector.register(made, selectors.EVENT_READ, made)
            made.setblocking(False)
            made.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            if version == 6:
                made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            made.bind(("", port))
        return self._sockets[key]

    def _receive(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            with contextlib.suppress(BlockingIOError):
                for _ in range(_WINDOW):
                    packet, notes, _, sender = key.data.recvmsg(_wire.SIZE + 1, 64)
                    identifier = _wire.identifier(packet)
                    flow, sent_ns = self._unanswered.get(identifier, (None, 0))
                    if flow and flow.socket is key.data and flow.is_reply(packet, sender[1]):
                        # The kernel's stamp leaves this loop's own delay out.
                        whole, nanoseconds = _TIMESPEC.unpack(notes[0][2])
                        flow.rtts.append(max(0, whole * 10**9 + nanoseconds - sent_ns) / 1e9)
                        del self._unanswered[identifier]
                        self._recent.pop(identifier, None)

    def _send(self, flow: Flow, now: float) -> None:
        identifier = next(self._identifiers)
        packet = _wire.request(flow.source, flow.target, identifier, flow.translated)
        flow.sent += 1
        if flow.sent == _DEAD_AFTER:
            flow.give_up_at = now + self._timeout
        sent_ns = time.time_ns()
        try:
            flow.socket.sendmsg([packet], flow.notes, 0, flow.destination)
        except OSError as error:
            flow.send_error = error.strerror
        else:
            self._unanswered[identifier] = flow, sent_ns
            self._recent[identifier] = now

    def _window_is_full(self, now: float) -> bool:
        while self._recent and next(iter(self._recent.values())) < now - _WINDOW_SECONDS:
            self._recent.popitem(last=False)
        return len(self._recent) >= _WINDOW

    def run(self, flows: Sequence[Flow], count: int) -> None:
        """Send `count` more probes on each flow, in turn, so that all meet the same conditions."""
        due = time.monotonic()
        for flow in itertools.chain.from_iterable(itertools.repeat(flows, count)):
            now = time.monotonic()
            if not flow.rtts and now > flow.give_up_at:
                continue
            while now < due or self._window_is_full(now):
                self._receive(max(due - now, 0.001))
                now = time.monotonic()
            self._send(flow, now)
            due = max(due, now - _BURST * self._interval) + self._interval
            if len(self._recent) >= _BURST:
                self._receive(0)
        deadline = time.monotonic() + self._timeout
        while self._unanswered and (left := deadline - time.monotonic()) > 0:
            self._receive(left)
        self._receive(0)
        self._unanswered.clear()
        self._recent.clear()
