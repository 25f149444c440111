"""The UDP probes that two hosts send each other. Both number them alike, from 0."""

import contextlib
import secrets
import socket
import struct
from collections import Counter
from dataclasses import dataclass

from mrc._tools.control_channel import Failed
from mrc._tools.probe_service._survey import Nic

SMALL = 80  # bytes, IP header included, like every size here
LARGEST = 65535
MAX_PROBES = 8192
_MAX_BYTES = 64 << 20
# A peer may name addresses that are not its own. One gets large probes, or more than a few, only after the
# peer has repeated a secret that was sent there.
_MAX_UNPROVEN_PER_PAIR, _MAX_UNPROVEN = 8, 2048

_BODY = struct.Struct("!8s8sI")  # the receiver's cookie, the sender's secret for this pair, serial
_IP_PKTINFO, _IP_MTU_DISCOVER, _IP_FREEBIND, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE = 8, 10, 15, 23, 3
_HEADERS = {socket.AF_INET: 28, socket.AF_INET6: 48}
_OPTIONS = {
    socket.AF_INET: [
        (socket.IPPROTO_IP, _IP_MTU_DISCOVER, _PMTUDISC_PROBE),
        (socket.IPPROTO_IP, _IP_PKTINFO, 1),
        (socket.IPPROTO_IP, socket.IP_RECVTOS, 1),
    ],
    socket.AF_INET6: [
        (socket.IPPROTO_IPV6, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE),
        (socket.IPPROTO_IPV6, socket.IPV6_DONTFRAG, 1),
        (socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1),
        (socket.IPPROTO_IPV6, socket.IPV6_RECVTCLASS, 1),
    ],
}


@dataclass(frozen=True)
class Probe:
    """Sent once each way between two NICs, which are given by their places in the surveys."""

    client: int
    server: int
    size: int = SMALL
    tos: int = 0


@dataclass(frozen=True)
class Arrival:
    serial: int
    secret: str
    tos: int
    source: str
    source_port: int
    device: str


@dataclass(frozen=True)
class Sockets:
    """What probes to a host must start with, and for each NIC the ports where it listens and sends from."""

    cookie: str
    ports: list[int]
    source_ports: list[int]


def _open(nic: Nic, cleanup: contextlib.ExitStack) -> socket.socket:
    opened = cleanup.enter_context(socket.socket(nic.family, socket.SOCK_DGRAM))
    common = [(socket.IPPROTO_IP, _IP_FREEBIND, 1), (socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)]
    for option in _OPTIONS[nic.family] + common:
        opened.setsockopt(*option)
    opened.bind((nic.address, 0))
    opened.setblocking(False)
    return opened


def _steering(nic: Nic, device: int, tos: int) -> list[tuple[int, int, bytes]]:
    source, marks = nic.ip.ip.packed, struct.pack("i", tos)
    if nic.family == socket.AF_INET:
        where = struct.pack("i4s4x", device, source)
        return [(socket.IPPROTO_IP, _IP_PKTINFO, where), (socket.IPPROTO_IP, socket.IP_TOS, marks)]
    where = struct.pack("16si", source, device)
    return [
        (socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, where),
        (socket.IPPROTO_IPV6, socket.IPV6_TCLASS, marks),
    ]


def _tos_and_device(notes: list[tuple[int, int, bytes]]) -> tuple[int, str]:
    found = {(level, kind): data for level, kind, data in notes}
    if (socket.IPPROTO_IP, _IP_PKTINFO) in found:
        tos = found[socket.IPPROTO_IP, socket.IP_TOS][0]
        (device,) = struct.unpack_from("i", found[socket.IPPROTO_IP, _IP_PKTINFO])
    else:
        (tos,) = struct.unpack("i", found[socket.IPPROTO_IPV6, socket.IPV6_TCLASS])
        (device,) = struct.unpack("16xi", found[socket.IPPROTO_IPV6, socket.IPV6_PKTINFO])
    return tos, socket.if_indextoname(device)


class Prober:
    """One host's sockets, which `cleanup` closes."""

    def __init__(self, nics: list[Nic], on_server: bool, cleanup: contextlib.ExitStack) -> None:
        self._nics, self._on_server = nics, on_server
        # Apart, as in mrc, or a firewall or NAT would take one host's probes for replies to the other's.
        self._listeners, self._senders = ([_open(nic, cleanup) for nic in nics] for _ in range(2))
        self._cookie = secrets.token_bytes(8)
        self._secrets: dict[tuple[int, int], bytes] = {}
        self._proven: set[tuple[int, int]] = set()
        self._unproven = Counter[tuple[int, int]]()
        self._arrived: set[int] = set()
        self._serial = self._bytes = 0
        ports = ([each.getsockname()[1] for each in kind] for kind in (self._listeners, self._senders))
        self.sockets = Sockets(self._cookie.hex(), *ports)

    def aim(self, nics: list[Nic], sockets: Sockets) -> None:
        """Raises ValueError for nonsense."""
        counts = {len(nics), len(sockets.ports), len(sockets.source_ports)}
        if len(counts) > 1 or not all(0 < port < 65536 for port in sockets.ports):
            raise ValueError("its ports are wrong")
        self._far, self._far_ports, self._far_cookie = nics, sockets.ports, bytes.fromhex(sockets.cookie)

    def trust(self, repeated: list[str]) -> None:
        known = set(repeated)
        self._proven |= {pair for pair, secret in self._secrets.items() if secret.hex() in known}

    def _allow(self, pair: tuple[int, int], probe: Probe) -> None:
        near, far = pair
        if (
            near >= len(self._nics)
            or far >= len(self._far)
            or self._nics[near].family != self._far[far].family
        ):
            raise Failed("a probe names no pair of interfaces")
        self._bytes += probe.size
        if not SMALL <= probe.size <= LARGEST or probe.tos > 255:
            raise Failed("a probe has an impossible size or marking")
        if self._serial >= MAX_PROBES or self._bytes > _MAX_BYTES:
            raise Failed("too many probes")
        if pair not in self._proven:
            self._unproven[pair] += 1
            too_many = self._unproven[pair] > _MAX_UNPROVEN_PER_PAIR or self._unproven.total() > _MAX_UNPROVEN
            if probe.size > SMALL or too_many:
                raise Failed(f"{self._far[far].address} has not been shown to belong to the peer")

    def send(self, probe: Probe) -> int:
        """Returns the errno with which this host refused it, or 0."""
        near, far = pair = (probe.server, probe.client) if self._on_server else (probe.client, probe.server)
        self._allow(pair, probe)
        nic, target = self._nics[near], (self._far[far].address, self._far_ports[far])
        body = _BODY.pack(
            self._far_cookie, self._secrets.setdefault(pair, secrets.token_bytes(8)), self._serial
        )
        self._serial += 1
        try:
            device = 0 if nic.address == target[0] else socket.if_nametoindex(nic.name)
            padded = body.ljust(probe.size - _HEADERS[nic.family], b"\0")
            self._senders[near].sendmsg([padded], _steering(nic, device, probe.tos), 0, target)
        except OSError as error:
            return error.errno or 0
        return 0

    def collect(self) -> list[Arrival]:
        """The peer's probes that have arrived since the last call."""
        arrivals = []
        for listener in self._listeners:
            with contextlib.suppress(BlockingIOError):
                for _ in range(MAX_PROBES):
                    data, notes, _flags, source = listener.recvmsg(_BODY.size, 256)
                    cookie, secret, serial = _BODY.unpack(data.ljust(_BODY.size, b"\xff"))
                    if cookie == self._cookie and serial < self._serial and serial not in self._arrived:
                        self._arrived.add(serial)
                        tos, device = _tos_and_device(notes)
                        arrivals.append(Arrival(serial, secret.hex(), tos, source[0], source[1], device))
        return arrivals
