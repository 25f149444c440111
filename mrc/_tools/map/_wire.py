"""EV probes and their answers, as bytes."""

import struct
import zlib
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

SIZE = 52  # of an answer. A request is padded to match, so that answering amplifies nothing.
REQUEST, ANSWER = 0xD8, 0xD9
_EV_PROBE, _ENDPOINT_QUEUE_PAIR, _DEFAULT_PARTITION, _UDP = 1, 2, 0xFFFF, 17
_BASE_HEADER = struct.Struct("!BxHII")
_ONES = b"\xff"


class End(NamedTuple):
    address: IPv4Address | IPv6Address
    port: int


def _icrc(source: End, target: End, body: bytes) -> bytes:
    """RoCE's invariant CRC: what routers may change counts as ones, and the IPv4 identification as 0."""
    length = 8 + len(body) + 4
    if source.address.version == 4:
        ip = struct.pack("!BBHHHBBH", 0x45, 0xFF, 20 + length, 0, 0x4000, 0xFF, _UDP, 0xFFFF)
    else:
        ip = struct.pack("!IHBB", 0x6FFFFFFF, length, _UDP, 0xFF)
    udp = struct.pack("!HHHH", source.port, target.port, length, 0xFFFF)
    covered = (_ONES * 8, ip, source.address.packed, target.address.packed, udp, body[:4], _ONES, body[5:])
    return zlib.crc32(b"".join(covered)).to_bytes(4, "little")


def request(source: End, target: End, identifier: int) -> bytes:
    header = _BASE_HEADER.pack(REQUEST, _DEFAULT_PARTITION, _ENDPOINT_QUEUE_PAIR, identifier)
    body = (header + bytes([0, _EV_PROBE])).ljust(SIZE - 4, b"\0")
    return body + _icrc(source, target, body)


def identifier(packet: bytes) -> int:
    return int.from_bytes(packet[10:12])


def is_intact(packet: bytes, opcode: int, source: End, target: End) -> bool:
    return len(packet) == SIZE and packet[0] == opcode and packet[-4:] == _icrc(source, target, packet[:-4])
