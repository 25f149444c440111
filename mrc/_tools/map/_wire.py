"""EV probes and their answers, as bytes."""

import struct
import zlib
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from mrc._util.icrc import invariant_crc

SIZE = 52  # of an answer. A request is padded to match, so that answering amplifies nothing.
REQUEST, ANSWER = 0xD8, 0xD9
_EV_PROBE, _ENDPOINT_QUEUE_PAIR, _DEFAULT_PARTITION = 1, 2, 0xFFFF
_TRANSLATED_PARTITION = 0x7E41  # The ICRC of such a packet leaves out the IP and UDP headers.
_BASE_HEADER = struct.Struct("!BxHII")


class End(NamedTuple):
    address: IPv4Address | IPv6Address
    port: int


def _icrc(source: End, target: End, body: bytes) -> bytes:
    if int.from_bytes(body[2:4]) == _TRANSLATED_PARTITION:
        return zlib.crc32(body[:4] + b"\xff" + body[5:]).to_bytes(4, "little")
    return invariant_crc((source.address.packed, source.port), (target.address.packed, target.port), body)


def request(source: End, target: End, identifier: int, translated: bool = False) -> bytes:
    partition = _TRANSLATED_PARTITION if translated else _DEFAULT_PARTITION
    header = _BASE_HEADER.pack(REQUEST, partition, _ENDPOINT_QUEUE_PAIR, identifier)
    body = (header + bytes([0, _EV_PROBE])).ljust(SIZE - 4, b"\0")
    return body + _icrc(source, target, body)


def identifier(packet: bytes) -> int:
    return int.from_bytes(packet[10:12])


def is_intact(packet: bytes, opcode: int, source: End, target: End) -> bool:
    return len(packet) == SIZE and packet[0] == opcode and packet[-4:] == _icrc(source, target, packet[:-4])
