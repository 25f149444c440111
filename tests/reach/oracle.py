"""Measures with the kernel's TCP what a built set-up lets through. It knows nothing of mrc.

The lab's links have no delay, so whatever works needs no timer. All attempts run at once, and those that
are unfinished when all has gone quiet have failed. A stalled machine can hide a plane but not invent one.
"""

import contextlib
import itertools
import selectors
import socket
import struct
from dataclasses import dataclass, replace

from tests.reach.setups import PINNED_PORT, PORT

QUIET = 0.06
_DATA = bytes(range(256)) * 80  # two full packets and more at MTU 9000
_TRIES_UNDER_ECMP = 6


@dataclass(frozen=True)
class Way:
    """A TCP connection from a. Without `device` a's routes decide, and without `far_device` b's do."""

    address: str
    port: int
    device: str | None = None
    source: str | None = None
    far_device: str | None = None

    def __str__(self):
        near = f"{self.device} {self.source}" if self.device else "routed"
        return f"{near} -> {self.far_device or 'routed'} {self.address}"


def _family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _locate(address, port, device):
    """A socket address, in the calling thread's namespace."""
    address, _, zone = address.partition("%")
    if not address.startswith("fe80"):
        return address, port
    return address, port, 0, socket.if_nametoindex(zone or device)


def _pin(made, device):
    if device:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())


def _stream(family):
    made = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # Leave nothing to resend.
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * len(_DATA))
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")  # BBR would pace.
    return made


class Oracle:
    def __init__(self, built, quiet=QUIET):
        self.setup, self.a, self.b = built.setup, built.machines["a"], built.machines["b"]
        self.tries, self.quiet = _TRIES_UNDER_ECMP if self.setup.has_ecmp else 1, quiet
        self._ports = itertools.count(2000)  # Fixed, so that ECMP does the same on every run.

    def dial(self):
        """The first of the set-up's dials that TCP reaches every time, and UDP too; or None."""
        ways = {Way(dial.address, dial.port): dial for dial in self.setup.dials}
        done = self._attempt(ways)
        reached = (dial for way, dial in ways.items() if done.count(way) == self.tries)
        return next((dial for dial in reached if self._admits_udp(dial)), None)

    def planes(self, dial):
        """The ways that work with a pinned to a device and an address, and b either routing or pinned."""
        far = {dial.address.partition("%")[0]: (dial.port, dial.pinned_port)}
        for addresses in self.setup.machines["b"].devices.values():
            far |= dict.fromkeys(addresses, (PORT, PINNED_PORT))
        return self.working(
            Way(address, port, device, source)
            for device, sources in self.setup.machines["a"].devices.items()
            for source in sources
            for address, ports in far.items()
            if _family(source) == _family(address) and source.startswith("fe80") == address.startswith("fe80")
            for port in ports
        )

    def working(self, ways):
        """Those that carry data both ways at least once, each with the device that b was pinned to."""
        return sorted(set(self._attempt(ways)), key=str)

    def _admits_udp(self, dial):
        with self.b.enter(), socket.socket(_family(dial.address), socket.SOCK_DGRAM) as listener:
            listener.bind(("", PORT))
            listener.settimeout(self.quiet)
            with self.a.enter(), socket.socket(listener.family, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"?", _locate(dial.address, dial.port, None))
            with contextlib.suppress(TimeoutError):
                return listener.recv(1) == b"?"
        return False

    def _attempt(self, ways):
        """The way of each connection that works. Learning an MTU stalls TCP, so a stall is tried again."""
        done, ways = [], list(ways) * self.tries
        for _ in range(3):
            if ways:
                exchange = self._exchange(ways)
                done, ways = done + exchange.done, exchange.stalled
        return done

    def _exchange(self, ways):
        with contextlib.ExitStack() as sockets, selectors.DefaultSelector() as selector:
            exchange = _Exchange(sockets, selector)
            with self.b.enter():
                exchange.listen(PORT, None)
                for device in self.setup.machines["b"].devices:
                    exchange.listen(PINNED_PORT, device)
            with self.a.enter():
                for way in ways:
                    exchange.connect(way, next(self._ports))
            exchange.run(self.quiet)
        return exchange


class _Exchange:
    """Each client sends the data. A server that has it all sends it back, after the name of its device."""

    def __init__(self, sockets, selector):
        self._sockets, self._selector = sockets, selector
        self._clients, self.done, self.stalled = 0, [], []

    def listen(self, port, device):
        listener = self._sockets.enter_context(_stream(socket.AF_INET6))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        _pin(listener, device)
        listener.bind(("::", port))
        listener.listen(1024)
        self._selector.register(listener, selectors.EVENT_READ, self._accept(listener, device))

    def connect(self, way, port):
        client = self._sockets.enter_context(_stream(_family(way.address)))
        _pin(client, way.device)
        with contextlib.suppress(OSError):  # No route, or the device is down.
            client.bind(_locate(way.source or "", port, way.device))
            with contextlib.suppress(BlockingIOError):
                client.connect(_locate(way.address, way.port, way.device))
            self._selector.register(client, selectors.EVENT_WRITE, self._ask(client, way))
            self._clients += 1

    def run(self, quiet):
        while self._clients and (ready := self._selector.select(quiet)):
            for key, _ in ready:
                try:
                    next(key.data)
                except (StopIteration, OSError):
                    self._selector.unregister(key.fileobj)

    def _accept(self, listener, device):
        while True:
            server = self._sockets.enter_context(listener.accept()[0])
            server.setblocking(False)
            self._selector.register(server, selectors.EVENT_READ, self._answer(server, device))
            yield

    def _answer(self, server, device):
        if (yield from _receive(server, len(_DATA))) == _DATA:
            server.sendall((device or "").encode().ljust(16) + _DATA)

    def _ask(self, client, way):
        try:
            client.sendall(_DATA)
            self.stalled.append(way)
            self._selector.modify(client, selectors.EVENT_READ, self._selector.get_key(client).data)
            yield
            answer = yield from _receive(client, 16 + len(_DATA))
            if answer[16:] == _DATA:
                self.stalled.remove(way)
                self.done.append(replace(way, far_device=answer[:16].decode().strip() or None))
        finally:
            self._clients -= 1


def _receive(stream, size):
    received = b""
    while piece := stream.recv(size):
        received += piece
        if len(received) >= size:
            break
        yield
    return received
