"""Packet sockets, for captures and relays."""

import socket
import struct

SOL_PACKET, ALL_PROTOCOLS = 263, 3
_STATISTICS = 6
_SNDBUFFORCE, _RCVBUFFORCE = 32, 33
_BUFFER = 128 << 20


def enlarge_buffers(target: socket.socket) -> None:
    """As far as the system's limits for an ordinary user, and beyond them for root."""
    for forced, capped in (_RCVBUFFORCE, socket.SO_RCVBUF), (_SNDBUFFORCE, socket.SO_SNDBUF):
        try:
            target.setsockopt(socket.SOL_SOCKET, forced, _BUFFER)
        except PermissionError:
            target.setsockopt(socket.SOL_SOCKET, capped, _BUFFER)


def open_tap(interface: str) -> socket.socket:
    """Receives the frames of one interface in the calling thread's namespace."""
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    enlarge_buffers(tap)
    tap.bind((interface, ALL_PROTOCOLS))
    return tap


def take_statistics(tap: socket.socket) -> tuple[int, int]:
    """Frames that the socket took in, and had no room for, since the last call."""
    offered, dropped = struct.unpack("II", tap.getsockopt(SOL_PACKET, _STATISTICS, 8))
    return offered - dropped, dropped


def new_overflows(tap: socket.socket) -> int:
    return take_statistics(tap)[1]
