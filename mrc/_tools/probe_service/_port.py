"""The socket that probes use. It is on the endpoint's own port, so they pass wherever mrc itself does."""

import contextlib
import ctypes
import errno
import ipaddress
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mrc import Endpoint
from mrc._tools.internals import share_port

MARKER = 0x70  # the first byte of a probe
HEADERS = {4: 28, 6: 48}  # IP's and UDP's, by version
_COOKIE = slice(1, 8)

_IP_PKTINFO, _IP_MTU_DISCOVER, _IP_RECVERR, _IPV6_MTU_DISCOVER, _IPV6_RECVERR = 8, 10, 11, 23, 25
_PMTUDISC_PROBE, _SO_ATTACH_FILTER, _SO_TIMESTAMPNS, _SO_MEMINFO, _ETH_P_ALL = 3, 26, 35, 55, 3
_BUFFER = 4 << 20
_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER),
    (socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER),
    (socket.SOL_SOCKET, socket.SO_BROADCAST, 1),
    (socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1),
    (socket.IPPROTO_IP, _IP_MTU_DISCOVER, _PMTUDISC_PROBE),
    (socket.IPPROTO_IP, _IP_PKTINFO, 1),
    (socket.IPPROTO_IP, socket.IP_RECVTOS, 1),
    (socket.IPPROTO_IP, _IP_RECVERR, 1),  # or a send that finds the neighbour table full seems to succeed
]
_IPV6_OPTIONS = [
    (socket.IPPROTO_IPV6, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE),
    (socket.IPPROTO_IPV6, socket.IPV6_DONTFRAG, 1),
    (socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1),
    (socket.IPPROTO_IPV6, socket.IPV6_RECVTCLASS, 1),
    (socket.IPPROTO_IPV6, _IPV6_RECVERR, 1),
]


class Packet(NamedTuple):
    data: bytes
    source: str
    source_port: int
    device: int
    tos: int
    arrived_ns: int


class Way(NamedTuple):
    """How to send. An empty `source` or a `device` of 0 is the kernel's choice."""

    source: str
    device: int
    target: str
    port: int
    tos: int


def _packet(data: bytes, notes: list[tuple[int, int, bytes]], sender: tuple[str, int]) -> Packet:
    found = {(level, kind): value for level, kind, value in notes}
    if (socket.IPPROTO_IP, _IP_PKTINFO) in found:
        tos = found[socket.IPPROTO_IP, socket.IP_TOS][0]
        (device,) = struct.unpack_from("i", found[socket.IPPROTO_IP, _IP_PKTINFO])
    else:
        (tos,) = struct.unpack("i", found[socket.IPPROTO_IPV6, socket.IPV6_TCLASS])
        (device,) = struct.unpack("16xi", found[socket.IPPROTO_IPV6, socket.IPV6_PKTINFO])
    seconds, nanoseconds = struct.unpack("ll", found[socket.SOL_SOCKET, _SO_TIMESTAMPNS])
    source = sender[0].partition("%")[0]
    source = source.removeprefix("::ffff:") if "." in source else source
    return Packet(data, source, sender[1], device, tos, seconds * 10**9 + nanoseconds)


def _steering(way: Way) -> list[tuple[int, int, bytes]]:
    source, marks = ipaddress.ip_address(way.source).packed if way.source else b"", struct.pack("i", way.tos)
    if ":" not in way.target:
        where = struct.pack("i4s4x", way.device, source)
        return [(socket.IPPROTO_IP, _IP_PKTINFO, where), (socket.IPPROTO_IP, socket.IP_TOS, marks)]
    where = struct.pack("16si", source, way.device)
    return [
        (socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, where),
        (socket.IPPROTO_IPV6, socket.IPV6_TCLASS, marks),
    ]


class Port:
    """Serves all of an endpoint's examinations. A thread reads, so that a train fits a small buffer."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._socket = share_port(endpoint, MARKER)
        for option in _OPTIONS + _IPV6_OPTIONS * (self._socket.family == socket.AF_INET6):
            self._socket.setsockopt(*option)
        self._socket.setblocking(False)
        self.readers: dict[bytes, Callable[[Packet], None]] = {}  # by cookie
        self.lock = threading.RLock()  # held while they are called
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="mrc-probes", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while not self._closing:
            for _, events in poller.poll():
                self.read()
                if events & select.POLLERR:
                    with contextlib.suppress(OSError):
                        self._socket.recvmsg(1, 0, socket.MSG_ERRQUEUE)

    def read(self) -> None:
        """Hands over what has arrived."""
        with self.lock, contextlib.suppress(OSError):
            for _ in range(1024):
                data, notes, _, sender = self._socket.recvmsg(1 << 16, 256)
                if reader := self.readers.get(data[_COOKIE]):
                    reader(_packet(data, notes, sender))

    def overflows(self) -> int:
        """How many packets the socket has had no room for."""
        return int(struct.unpack("32xI", self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36))[0])

    def sender(self, way: Way) -> Callable[[bytes], int]:
        """It returns the errno with which this host refused a packet, or 0."""
        is_mapped = self._socket.family == socket.AF_INET6 and ":" not in way.target
        notes, target = _steering(way), ("::ffff:" * is_mapped + way.target, way.port)

        def send(data: bytes, tries: int = 2) -> int:
            try:
                self._socket.sendmsg([data], notes, 0, target)
            except OSError as error:
                # An ICMP error about any packet fails the socket's next send.
                is_own = error.errno in (errno.EAGAIN, errno.ENOBUFS, errno.EPERM)
                return error.errno or errno.EINVAL if is_own or tries == 1 else send(data, tries - 1)
            return 0

        return send

    def close(self) -> None:
        self._closing = True
        with contextlib.suppress(OSError):  # It wakes the reader, though the socket is not connected.
            self._socket.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._socket.close()


_ports: dict[Endpoint, Port] = {}
_ports_lock = threading.Lock()


@contextlib.contextmanager
def listening(endpoint: Endpoint, cookie: bytes, reader: Callable[[Packet], None]) -> Iterator[Port]:
    """`reader` gets the probes that bear the cookie."""
    with _ports_lock:
        port = _ports[endpoint] = _ports.get(endpoint) or Port(endpoint)
        port.readers[cookie] = reader
    try:
        yield port
    finally:
        with _ports_lock:
            del port.readers[cookie]
            if not port.readers:
                _ports.pop(endpoint).close()


class Sniffer:
    """Sees probes as they reach a NIC, before any firewall or reverse-path filter. It takes CAP_NET_RAW."""

    def __init__(self, cookie: bytes) -> None:
        load, jump_if_equal, give, start = 0x20, 0x15, 0x06, int.from_bytes(bytes([MARKER]) + cookie[:3])
        program = [
            (load, 0, 0, HEADERS[4]),
            (jump_if_equal, 2, 0, start),
            (load, 0, 0, HEADERS[6]),
            (jump_if_equal, 0, 1, start),
            (give, 0, 0, 128),
            (give, 0, 0, 0),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL))
        self._socket.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
        )
        self._socket.setblocking(False)

    def read(self) -> Iterator[tuple[bytes, int]]:
        """Each payload that was meant for this host, and its device."""
        deadline = time.monotonic() + 1
        with contextlib.suppress(OSError):
            while time.monotonic() < deadline:
                data, (name, _, kind, *_) = self._socket.recvfrom(128)
                if data and kind not in (socket.PACKET_OUTGOING, socket.PACKET_OTHERHOST):
                    yield data[HEADERS.get(data[0] >> 4, 0) :], socket.if_nametoindex(name)

    def close(self) -> None:
        self._socket.close()
