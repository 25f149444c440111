"""Packet sockets, for captures and relays."""

import socket
import struct

SOL_PACKET = 263
_STATISTICS, _ALL_PROTOCOLS = 6, 3
_SNDBUFFORCE, _RCVBUFFORCE = 32, 33
_BUFFER = 128 << 20


def enlarge_buffers(target: socket.socket) -> None:
    """As far as the system's limits for an ordinary user, and beyond them for root."""
    for forced, capped in (_RCVBUFFORCE, socket.SO_RCVBUF), (_SNDBUFFORCE, socket.SO_SNDBUF):
        try:
            target.setsockopt(socket.SOL_SOCKET, forced, _BUFFER)
        except PermissionError:
            target.setsockopt(socket.SOL_SOCKET, capped, _BUFFER)


def open_tap(interface: str | None) -> socket.socket:
    """Receives the frames of one interface, or of all, in the calling thread's namespace."""
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0 if interface else socket.htons(_ALL_PROTOCOLS))
    enlarge_buffers(tap)
    if interface:
        tap.bind((interface, _ALL_PROTOCOLS))
    return tap


def new_overflows(tap: socket.socket) -> int:
    """Frames that the socket had no room for since the last call."""
    return int(struct.unpack("II", tap.getsockopt(SOL_PACKET, _STATISTICS, 8))[1])
