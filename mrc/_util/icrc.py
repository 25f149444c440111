"""RoCE's invariant CRC, for the Python that builds or reads packets outside the engine."""

import socket
import struct
import zlib

_UDP_SIZE, _ICRC_SIZE = 8, 4


def invariant_crc(source: tuple[bytes, int], destination: tuple[bytes, int], packet: bytes) -> bytes:
    """The four bytes that follow `packet` (BTH to pad) between these packed addresses and ports.

    What routers may change counts as ones, IPv4's identification as zero and DF as set.
    """
    length = _UDP_SIZE + len(packet) + _ICRC_SIZE
    if len(source[0]) == 16:
        ip = struct.pack("!IHBB", 0x6FFFFFFF, length, socket.IPPROTO_UDP, 0xFF)
    else:
        ip = struct.pack("!BBHHHBBH", 0x45, 0xFF, 20 + length, 0, 0x4000, 0xFF, socket.IPPROTO_UDP, 0xFFFF)
    udp = struct.pack("!4H", source[1], destination[1], length, 0xFFFF)
    covered = b"\xff" * 8 + ip + source[0] + destination[0] + udp + packet[:4] + b"\xff" + packet[5:]
    return struct.pack("<I", zlib.crc32(covered))
