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
    XIntField,
    XLongField,
    XStrField,
    XStrFixedLenField,
)
from scapy.packet import Packet, Raw, bind_top_down

from mrc.dissect._layers import Header, Sealed, Trailer, size_of

MARKER = 0xF0
VERSION = 3
VERSIONS = (1, 2, 3)  # stored captures hold the older two, which share a layout
SEALED_FLAG = 1  # in byte 8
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
    13: "ADDRESSES",
    14: "PORT_STATUS",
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
    19: "MEMORY_FAULT",
    20: "PUBLIC_PEER",
    21: "ONE_SIDED_ENCRYPTION",
}
_MODES = {0: "KEYED", 1: "PUBLIC", 2: "BARE"}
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
    """One end's limits and addresses, in CONNECT and ACCEPT before version 3."""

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


class Addresses(Header):
    """One end's addresses: the body of ADDRESSES, and the end of its parameters."""

    name = "mrc addresses"
    fields_desc = [
        ByteField("generation", 0),
        FieldLenField("address_count", None, count_of="addresses", fmt="B"),
        ShortField("reserved", 0),
        PacketListField("addresses", [], OfferAddress, count_from=lambda header: header.address_count),
    ]

    @classmethod
    def is_whole(cls, data: bytes) -> bool:
        room = len(data) - size_of(cls)
        return room >= 0 and room >= data[1] * size_of(OfferAddress)


class Parameters(Header):
    """One end's limits. Only a bare handshake shows them."""

    name = "mrc parameters"
    fields_desc = [
        XLongField("instance", 0),
        IntField("first_psn", 0),
        IntField("receive_buffer", 0),
        IntField("rtt_us", 0),
        ByteField("mpr", 0),
        FlagsField(
            "flags",
            0,
            8,
            ["encrypts", "dynamic_mpr", "trim_nacks", "service_time", "confined", "unconfined", "aegis"],
        ),
        ShortField("write_imm_limit", 0),
        ByteField("thread", 0),
        BitField("reserved", 0, 24),
    ]

    def following(self) -> type[Packet]:
        return Addresses


class Noise(Header):
    """A handshake message: an ephemeral key, and the parameters, encrypted and with their tag."""

    name = "mrc noise"
    fields_desc = [XStrFixedLenField("ephemeral", bytes(32), 32), XStrField("ciphertext", b"")]


class Mode(Header):
    """What protects a handshake. It follows the cookie of a CONNECT."""

    name = "mrc mode"
    fields_desc = [ByteEnumField("mode", 0, _MODES), BitField("reserved", 0, 24)]

    def following(self) -> type[Packet]:
        return Parameters if _MODES.get(self.mode) == "BARE" else Noise


class Hello(Header):
    """The rest of HELLO and COOKIE: how the HELLO was sent, and whether the listener is public."""

    name = "mrc hello"
    fields_desc = [
        LongField("sent_at", 0),
        ShortField("ev", 0),
        ByteField("nic", 0),
        BitField("reserved", 0, 7),
        BitField("public", 0, 1),
    ]


class Cookie(Header):
    """The start of COOKIE and CONNECT. In HELLO, it holds the instance asked for."""

    name = "mrc cookie"
    fields_desc = [XLongField("cookie", 0)]

    def following(self) -> type[Packet]:
        header = self.underlayer
        if not isinstance(header, Setup):
            return Raw
        greets = TYPES.get(header.type) in ("HELLO", "COOKIE")
        if header.version < VERSION:
            return Raw if greets else Offer
        return Hello if greets else Mode


class Proof(Header):
    """Before version 3, it showed that the sender knows the secret."""

    name = "mrc proof"
    fields_desc = [XStrFixedLenField("hmac", bytes(32), 32)]


class Trial(Header):
    """The rest of PING and PONG: the mark and pinhole under test, and in a PONG the NIC that was reached."""

    name = "mrc trial"
    fields_desc = [
        XByteField("traffic_class", 0),
        ByteField("pinhole", 0),
        ByteField("generation", 0),
        ByteField("port_number", 0),
        ByteField("device", 0),
        BitField("reserved", 0, 24),
    ]


class PortStatus(Header):
    """The body of PORT_STATUS."""

    name = "mrc port status"
    fields_desc = [XIntField("port_status_mask", 0)]


class Ping(Header):
    """The body of PING and PONG. `payload_size` is the data payload whose packet size is being tested."""

    name = "mrc ping"
    fields_desc = [
        LongField("sent_at", 0),
        ShortField("payload_size", 0),
        ByteField("pair", 0),
        FlagsField(
            "flags",
            0,
            8,
            [
                "sprayed",
                "to_pinhole",
                "to_new_address",
                "opens_pinhole",
                "wants_pinholes",
                "stalled",
                "translated",
            ],
        ),
    ]

    def following(self) -> type[Packet]:
        return Trial if isinstance(self.underlayer, Setup) and self.underlayer.version == VERSION else Raw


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
    13: Addresses,
    14: PortStatus,
}


def _is_bare(accept: bytes) -> bool:
    """An ACCEPT does not repeat the mode, but ciphertext will not have the parameters' reserved zeros."""
    return accept[8:9] + accept[25:28] + accept[30:32] == bytes(6)


class Setup(Header):
    """The start of every set-up packet. Unless sealed it holds the CRC, worked out if left at None."""

    name = "mrc set-up"
    fields_desc = [
        XByteField("marker", MARKER),
        ByteField("version", VERSION),
        ByteEnumField("type", 1, TYPES),
        ByteEnumField("reason", 0, _REASONS),
        ByteField("attempt", 0),
        BitField("dqp", 0, 24),
        BitField("reserved1", 0, 7),
        BitField("sealed", 0, 1),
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
        if self.version not in VERSIONS:
            return Raw
        return Sealed if self.sealed else _BODIES.get(self.type, Raw)

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        if self.version != VERSION or self.sealed or TYPES.get(self.type) != "ACCEPT":
            return super().guess_payload_class(payload)
        return Parameters if _is_bare(payload) else Noise if Noise.is_whole(payload) else Raw

    def post_dissect(self, s: bytes) -> bytes:
        self.raw_packet_cache = None  # it would leave the CRC out
        end = len(s) - CRC_SIZE if len(s) >= CRC_SIZE and not self.sealed else len(s)
        self.fields["crc"] = s[end:]
        return s[:end]

    def post_build(self, pkt: bytes, pay: bytes) -> bytes:
        if self.sealed:
            return pkt + pay
        return pkt + pay + (crc(pkt + pay) if self.crc is None else bytes(self.crc))

    def mysummary(self) -> str:
        reason = self.sprintf(" reason=%reason%") if self.reason else ""
        return self.sprintf("mrc %type% sqp=%sqp% dqp=%dqp%") + reason


for _type, _layer in ((6, Proof), (7, Ping), (9, Close), (13, Addresses), (14, PortStatus)):
    bind_top_down(Setup, _layer, type=_type)
bind_top_down(Setup, Sealed, sealed=1)
