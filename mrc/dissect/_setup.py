"""Scapy layers for mrc's own set-up packets, as docs/protocol.md lays them out."""

# Scapy declares fields_desc as a plain class attribute.
# ruff: noqa: RUF012

import struct
import zlib

from scapy.fields import (
    BitField,
    ByteEnumField,
    ByteField,
    FieldLenField,
    FlagsField,
    IntField,
    IP6Field,
    LongField,
    PacketListField,
    ShortField,
    XByteField,
    XLongField,
    XStrFixedLenField,
)
from scapy.packet import Packet, Raw, bind_top_down

from mrc.dissect._layers import Header, Trailer, size_of

MARKER = 0xF0
VERSION = 2
VERSIONS = (1, 2)  # one layout serves both, so stored captures of either decode
HEADER_SIZE = 68
CRC_SIZE = 4

TYPES = {
    1: "HELLO",
    2: "COOKIE",
    3: "CONNECT",
    4: "ACCEPT",
    5: "REFUSE",
    6: "PROOF",
    7: "PING",
    8: "PONG",
    9: "CLOSE",
    10: "CLOSED",
    11: "RESET",
    12: "PIECE",
}
_REASONS = {
    0: "NONE",
    1: "CLOSED",
    2: "ABORTED",
    3: "REMOTE_ACCESS",
    4: "PROTOCOL_ERROR",
    5: "OUT_OF_MEMORY",
    6: "SILENCE",
    7: "NO_DATA_GETS_THROUGH",
    8: "PORT_UNREACHABLE",
    9: "RESET",
    10: "NO_ANSWER",
    11: "NO_WORKING_PLANE",
    12: "WRONG_SECRET",
    13: "ONE_SIDED_SECRET",
    14: "ADDRESS_TRANSLATION",
    15: "TOO_MANY_CONNECTIONS",
    16: "UNKNOWN_VERSION",
    17: "NOT_LISTENING",
    18: "WRONG_ENDPOINT",
}
_ADDRESS_COUNT_AT = 37  # in an offer


def crc(packet: bytes) -> bytes:
    return struct.pack("<I", zlib.crc32(packet))


class OfferAddress(Packet):
    """One address of an endpoint. IPv4 is in its mapped form."""

    name = "mrc offer address"
    fields_desc = [
        IP6Field("address", "::"),
        ByteField("port_number", 0),
        ByteField("device", 0),
        ShortField("mtu", 0),
    ]

    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        return b"", s


class Offer(Header):
    """One end's limits and addresses, in CONNECT and ACCEPT."""

    name = "mrc offer"
    fields_desc = [
        XStrFixedLenField("nonce", bytes(16), 16),
        XLongField("instance", 0),
        IntField("first_psn", 0),
        IntField("receive_buffer", 0),
        ByteField("mpr", 0),
        FlagsField(
            "flags", 0, 8, ["secret", "dynamic_mpr", "trim_nacks", "service_time", "confined", "unconfined"]
        ),
        ShortField("write_imm_limit", 0),
        ByteField("thread", 0),
        FieldLenField("address_count", None, count_of="addresses", fmt="B"),
        ShortField("reserved", 0),
        PacketListField("addresses", [], OfferAddress, count_from=lambda offer: offer.address_count),
    ]

    @classmethod
    def is_whole(cls, data: bytes) -> bool:
        room = len(data) - size_of(cls)
        return room >= 0 and room >= data[_ADDRESS_COUNT_AT] * size_of(OfferAddress)


class Cookie(Header):
    """The body of COOKIE, and the start of CONNECT and ACCEPT. In HELLO, it holds the instance asked for."""

    name = "mrc cookie"
    fields_desc = [XLongField("cookie", 0)]

    def following(self) -> type[Packet]:
        header = self.underlayer
        return Offer if isinstance(header, Setup) and TYPES.get(header.type) in ("CONNECT", "ACCEPT") else Raw


class Proof(Header):
    """Shows that the sender knows the secret."""

    name = "mrc proof"
    fields_desc = [XStrFixedLenField("hmac", bytes(32), 32)]


class Ping(Header):
    """The body of PING and PONG. `payload_size` is the data payload whose packet size is being tested."""

    name = "mrc ping"
    fields_desc = [
        LongField("sent_at", 0),
        ShortField("payload_size", 0),
        ByteField("pair", 0),
        ByteField("reserved", 0),
    ]


class Close(Header):
    """The body of CLOSE and CLOSED: everything up to `psn` is placed."""

    name = "mrc close"
    fields_desc = [ByteField("reserved", 0), BitField("psn", 0, 24)]


class Piece(Header):
    """The bytes from `offset` of a `size`-byte write packet that no plane carries whole."""

    name = "mrc piece"
    fields_desc = [
        ByteField("reserved", 0),
        BitField("psn", 0, 24),
        ShortField("offset", 0),
        ShortField("size", 0),
    ]


_BODIES: dict[int, type[Packet]] = {
    **dict.fromkeys((1, 2, 3, 4), Cookie),
    6: Proof,
    **dict.fromkeys((7, 8), Ping),
    **dict.fromkeys((9, 10), Close),
    12: Piece,
}


class Setup(Header):
    """The start of every set-up packet. It also holds the CRC, which is worked out if left at None."""

    name = "mrc set-up"
    fields_desc = [
        XByteField("marker", MARKER),
        ByteField("version", VERSION),
        ByteEnumField("type", 1, TYPES),
        ByteEnumField("reason", 0, _REASONS),
        ByteField("attempt", 0),
        BitField("dqp", 0, 24),
        ByteField("reserved1", 0),
        BitField("sqp", 0, 24),
        ShortField("reply_port", 0),
        ShortField("source_port", 0),
        XLongField("destination_tag", 0),
        XLongField("source_tag", 0),
        IP6Field("source_address", "::"),
        IP6Field("destination_address", "::"),
        ShortField("destination_port", 0),
        ShortField("reserved2", 0),
        Trailer("crc", None),
    ]

    def following(self) -> type[Packet]:
        return _BODIES.get(self.type, Raw) if self.version in VERSIONS else Raw

    def post_dissect(self, s: bytes) -> bytes:
        self.raw_packet_cache = None  # it would leave the CRC out
        end = len(s) - CRC_SIZE if len(s) >= CRC_SIZE else len(s)
        self.fields["crc"] = s[end:]
        return s[:end]

    def post_build(self, pkt: bytes, pay: bytes) -> bytes:
        return pkt + pay + (crc(pkt + pay) if self.crc is None else bytes(self.crc))

    def mysummary(self) -> str:
        reason = self.sprintf(" reason=%reason%") if self.reason else ""
        return self.sprintf("mrc %type% sqp=%sqp% dqp=%dqp%") + reason


for _type, _layer in ((6, Proof), (7, Ping), (9, Close)):
    bind_top_down(Setup, _layer, type=_type)
