"""Scapy layers for MRC's headers, named as in the specification.

They share no code with the C core, so that each can check the other.
"""

# Scapy declares fields_desc as a plain class attribute.
# ruff: noqa: RUF012

import functools
import socket
import zlib
from typing import Any

from scapy.fields import (
    BitEnumField,
    BitField,
    ByteEnumField,
    ByteField,
    Field,
    IntField,
    LongField,
    ShortField,
    SignedShortField,
    StrField,
    XByteField,
    XIntField,
    XLongField,
    XShortField,
    XStrField,
    XStrFixedLenField,
)
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrSegmentRouting
from scapy.packet import Packet, Raw, bind_top_down

from mrc._util.icrc import invariant_crc

BTH_SIZE = 12
ICRC_SIZE = 4
UDP_SIZE = 8
PSN_MODULUS = 1 << 24
TS_FLAG = 0x10  # in byte 8 of the BTH
TAG_SIZE, SEAL_SIZE = 16, 24
DEFAULT_KEY, TRANSLATED_KEY, SEALED_KEY = b"\xff\xff", b"\x7e\x41", b"\x5e\xa1"  # partition keys

FIRST, MIDDLE, LAST, LAST_IMMEDIATE, ONLY, ONLY_IMMEDIATE = WRITES = range(0xC6, 0xCC)
OPCODES = {
    FIRST: "WRITE_FIRST",
    MIDDLE: "WRITE_MIDDLE",
    LAST: "WRITE_LAST",
    LAST_IMMEDIATE: "WRITE_LAST_IMMEDIATE",
    ONLY: "WRITE_ONLY",
    ONLY_IMMEDIATE: "WRITE_ONLY_IMMEDIATE",
    0xD1: "ACK",
    0xD8: "ENDPOINT_REQUEST",
    0xD9: "ENDPOINT_RESPONSE",
    0xDC: "SACK",
    0xDD: "NACK",
    0xDE: "PROBE",
}
_SYNDROMES = {0x1F: "ACK", 0x61: "INVALID_REQUEST", 0x62: "REMOTE_ACCESS", 0x63: "REMOTE_OPERATION"}
_NACK_REASONS = {
    0x01: "TRIMMED",
    0x02: "TRIMMED_LASTHOP",
    0x06: "NO_BITMAP",
    0x07: "NO_PKT_BUFFER",
    0x0A: "NO_RESOURCE",
    0x0B: "PSN_OOR_WINDOW",
    0x19: "UNEXP_EVENT",
}
_MARKS = {0: "NONE", 1: "SKIP", 2: "ALWAYS_SKIP"}
_ENDPOINT_OPERATIONS = {0: "PORT_STATUS", 1: "EV_PROBE"}


def icrc(source: tuple[str, int], destination: tuple[str, int], packet: bytes) -> bytes:
    """The four bytes that follow `packet` (BTH to pad) when it goes between these (address, port) pairs.

    This is RoCE's ICRC, except that IPv4's identification counts as zero and DF as set: a UDP socket
    neither chooses nor reports them. With the partition key of a translated path, it covers only `packet`.
    """
    if packet[2:4] == TRANSLATED_KEY:
        return zlib.crc32(packet[:4] + b"\xff" + packet[5:]).to_bytes(ICRC_SIZE, "little")
    family = socket.AF_INET6 if ":" in source[0] else socket.AF_INET
    near, far = (
        (socket.inet_pton(family, end[0].partition("%")[0]), end[1]) for end in (source, destination)
    )
    return invariant_crc(near, far, packet)


def ip_below(layer: Packet) -> Packet | None:
    """The innermost IP header around `layer`; with SRv6 that is the one that counts."""
    below = layer.underlayer
    while below is not None and not isinstance(below, IP | IPv6):
        below = below.underlayer
    return below


def ends(udp: Packet, ip: Packet) -> tuple[tuple[str, int], tuple[str, int]]:
    """Source and final destination, as the two sockets see them."""
    route = udp.underlayer
    destination = route.addresses[0] if isinstance(route, IPv6ExtHdrSegmentRouting) else ip.dst
    return (ip.src, udp.sport), (destination, udp.dport)


class Trailer(StrField):
    """Bytes after the payload, which the first header takes off and puts on itself."""

    def addfield(self, pkt: Packet, s: bytes, val: bytes | None) -> bytes:
        return s

    def getfield(self, pkt: Packet, s: bytes) -> tuple[bytes, bytes]:
        return s, b""

    def i2repr(self, pkt: Packet | None, x: bytes | None) -> str:
        return "None" if x is None else x.hex()


class Header(Packet):
    @classmethod
    def is_whole(cls, data: bytes) -> bool:
        return len(data) >= size_of(cls)

    def following(self) -> type[Packet]:
        return Raw

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        # Scapy would fill the missing fields of a header that is cut short with their defaults.
        layer = self.following()
        return layer if issubclass(layer, Header) and layer.is_whole(payload) else Raw

    def bth(self) -> Packet:
        layer: Packet | None = self
        while layer is not None and not isinstance(layer, BTH):
            layer = layer.underlayer
        return BTH() if layer is None else layer


@functools.cache
def size_of(layer: type[Packet]) -> int:
    return len(layer())


class Sealed(Header):
    """All that follows the first header of a sealed packet. A packet cut short has no `tag` or `counter`."""

    name = "mrc sealed"
    fields_desc = [
        XStrField("ciphertext", b""),
        XStrFixedLenField("tag", bytes(TAG_SIZE), TAG_SIZE),
        LongField("counter", 0),
    ]

    def do_dissect(self, s: bytes) -> bytes:
        tag, counter = s[-SEAL_SIZE:][:TAG_SIZE], s[TAG_SIZE - SEAL_SIZE :]
        self.fields.update(ciphertext=s[:-SEAL_SIZE], tag=tag, counter=int.from_bytes(counter))
        return b""

    def self_build(self) -> bytes:
        return bytes(self.ciphertext) if self.counter is None else super().self_build()

    def mysummary(self) -> str:
        return "sealed" if self.counter is None else f"sealed counter={self.counter}"


def _timestamp(ftype: int) -> list[Field[Any, Any]]:
    return [
        ShortField("tx_timestamp", 0),
        BitField("tsr", 0, 1),
        BitField("ts_reserved", 0, 11),
        BitField("ftype", ftype, 4),
    ]


def _contexts() -> list[Field[Any, Any]]:
    return [ShortField("spdcid", 0), ShortField("dpdcid", 0)]


class METH(Header):
    """Message numbers; `rqmsn` counts only writes with an immediate."""

    name = "MRC METH"
    fields_desc = [ShortField("rqmsn", 0), ShortField("msn", 0)]

    def following(self) -> type[Packet]:
        return TSETH if self.bth().ts else RETH


class TSETH(Header):
    """A send time, in units of 128 ns unless `tsr` is set."""

    name = "MRC TSETH"
    fields_desc = [*_timestamp(ftype=1)]

    def following(self) -> type[Packet]:
        return RETH


class RETH(Header):
    """Where this packet's bytes go; `dmalen` is the length of the whole message."""

    name = "MRC RETH"
    fields_desc = [XLongField("va", 0), XIntField("r_key", 0), IntField("dmalen", 0)]

    def following(self) -> type[Packet]:
        return ImmDt if self.bth().opcode in (LAST_IMMEDIATE, ONLY_IMMEDIATE) else Raw


class ImmDt(Header):
    """A write's notification value."""

    name = "MRC ImmDt"
    fields_desc = [XIntField("immediate", 0)]


class AETH(Header):
    """A transport ACK or NAK."""

    name = "MRC AETH"
    fields_desc = [ByteEnumField("syndrome", 0x1F, _SYNDROMES), BitField("msn", 0, 24)]


class SETH(Header):
    """A selective acknowledgement, or with `pr` the reply to a probe."""

    name = "MRC SETH"
    fields_desc = [
        BitField("reserved1", 0, 9),
        BitEnumField("m", 0, 2, _MARKS),
        BitField("reserved2", 0, 3),
        BitField("pr", 0, 1),
        BitField("reserved3", 0, 1),
        SignedShortField("ack_psn_offset", 0),
        XIntField("entropy", 0),
        *_contexts(),
        ByteField("reserved4", 0),
        BitField("cack_psn", 0, 24),
        BitField("cc_type", 0, 4),
        BitField("cc_fl", 0, 4),
        ByteField("mpr", 0),
        SignedShortField("sack_offset", 0),
        XLongField("sack_bitmap", 0),
    ]

    def following(self) -> type[Packet]:
        return CCState if self.cc_type == 0 else Raw

    @property
    def ack_psn(self) -> int | None:
        """The PSN that caused this SACK, unless a probe did."""
        return None if self.pr else int(self.cack_psn + self.ack_psn_offset) % PSN_MODULUS

    @property
    def probe_id(self) -> int | None:
        """The probe that this SACK answers, if any."""
        return int(self.ack_psn_offset) & 0xFFFF if self.pr else None

    @property
    def sacked_psns(self) -> list[int]:
        """The PSNs that the bitmap reports as received."""
        base = self.cack_psn + self.sack_offset
        return [(base + bit) % PSN_MODULUS for bit in range(64) if self.sack_bitmap >> bit & 1]


class CCState(Header):
    """The congestion feedback that ends a SACK; `rcvd_bytes` is in units of 256 bytes."""

    name = "MRC CC_STATE"
    fields_desc = [
        ShortField("tx_timestamp", 0),
        BitField("reserved", 0, 1),
        BitField("ooo_count", 0, 15),
        BitField("restore_cwnd", 0, 1),
        BitField("rcv_cwnd_pen", 0, 7),
        BitField("rcvd_bytes", 0, 24),
    ]


class NETH(Header):
    """A refusal of one packet."""

    name = "MRC NETH"
    fields_desc = [
        ShortField("reserved1", 0),
        ByteEnumField("nack_reason", 1, _NACK_REASONS),
        XByteField("vendor_info", 0),
        XIntField("entropy", 0),
        *_contexts(),
        ByteField("reserved2", 0),
        BitField("nack_psn", 0, 24),
        BitField("cc_type", 2, 4),
        BitField("cc_fl", 0, 4),
        ByteField("reserved3", 0),
        ShortField("tx_timestamp", 0),
    ]


class PETH(Header):
    """A connection's request for a SACK."""

    name = "MRC PETH"
    fields_desc = [
        BitField("reserved1", 0, 24),
        XByteField("vendor_info", 0),
        ShortField("probe_id", 0),
        ShortField("reserved2", 0),
        *_contexts(),
        *_timestamp(ftype=0),
    ]


class ERTH(Header):
    """An EV probe or port status update, which needs no connection."""

    name = "MRC ERTH"
    fields_desc = [
        BitField("reserved1", 0, 14),
        BitEnumField("op", 0, 2, _ENDPOINT_OPERATIONS),
        ByteField("reserved2", 0),
        XByteField("vendor_info", 0),
        XIntField("port_status_mask", 0),
        IntField("reserved3", 0),
        *_timestamp(ftype=0),
    ]


class EETH(Header):
    """The reply to an ERTH."""

    name = "MRC EETH"
    fields_desc = [
        BitField("reserved1", 0, 12),
        BitEnumField("op", 0, 2, _ENDPOINT_OPERATIONS),
        BitField("reserved2", 0, 18 + 6 * 32),
        ShortField("tx_timestamp", 0),
        BitField("reserved3", 0, 48),
    ]


_CONTROL: dict[int, list[type[Packet]]] = {
    0xD1: [AETH],
    0xD8: [ERTH],
    0xD9: [EETH],
    0xDC: [SETH, CCState],
    0xDD: [NETH],
    0xDE: [PETH],
}


def headers_after_bth(opcode: int, ts: bool) -> list[type[Packet]]:
    if opcode not in WRITES:
        return _CONTROL.get(opcode, [])
    immediate = opcode in (LAST_IMMEDIATE, ONLY_IMMEDIATE)
    return [METH, *([TSETH] if ts else []), RETH, *([ImmDt] if immediate else [])]


class BTH(Header):
    """The start of every MRC packet. It also holds the pad and the ICRC, which follow the payload.

    Fields left at None are worked out when the packet is built; the ICRC needs IP and UDP layers for that
    and is otherwise zero.
    """

    name = "MRC BTH"
    fields_desc = [
        ByteEnumField("opcode", None, OPCODES),
        BitField("se", 0, 1),
        BitField("migreq", 0, 1),
        BitField("pad", None, 2),
        BitField("tver", 0, 4),
        XShortField("p_key", 0xFFFF),
        ByteField("reserved1", 0),
        BitField("dqp", 0, 24),
        BitField("ackreq", 0, 1),
        BitField("reserved2", 0, 1),
        BitField("rtx", 0, 1),
        BitField("ts", None, 1),
        BitField("reserved3", 0, 4),
        BitField("psn", 0, 24),
        Trailer("padding", None),
        Trailer("icrc", None),
    ]

    @property
    def sealed(self) -> bool:
        return bool(self.p_key == int.from_bytes(SEALED_KEY))

    def following(self) -> type[Packet]:
        return Sealed if self.sealed else next(iter(headers_after_bth(self.opcode, self.ts)), Raw)

    def post_dissect(self, s: bytes) -> bytes:
        self.raw_packet_cache = None  # it would leave the trailers out
        trailer = self.pad + ICRC_SIZE
        if self.sealed or len(s) < trailer:
            self.fields.update(padding=b"", icrc=b"")
            return s
        self.fields.update(padding=s[-trailer:-ICRC_SIZE], icrc=s[-ICRC_SIZE:])
        return s[:-trailer]

    def post_build(self, pkt: bytes, pay: bytes) -> bytes:
        header = bytearray(pkt)
        pad = -len(pay) % 4 if self.pad is None else self.pad
        header[1] |= pad << 4
        if self.opcode is None:
            header[0] = ONLY_IMMEDIATE if ImmDt in self else ONLY
        if self.ts is None and TSETH in self:
            header[8] |= TS_FLAG
        if self.sealed:
            return bytes(header) + pay
        packet = bytes(header) + pay + (bytes(pad) if self.padding is None else bytes(self.padding))
        if self.icrc is not None:
            return packet + bytes(self.icrc)
        udp, ip = self.underlayer, ip_below(self)
        if ip is None or not isinstance(udp, UDP):
            return packet + bytes(ICRC_SIZE)
        return packet + icrc(*ends(udp, ip), packet)

    def mysummary(self) -> str:
        return self.sprintf("MRC %opcode% dqp=%dqp% psn=%psn%") + (" rtx" if self.rtx else "")


bind_top_down(BTH, Sealed, p_key=int.from_bytes(SEALED_KEY))
for _opcode, (_layer, *_) in _CONTROL.items():
    bind_top_down(BTH, _layer, opcode=_opcode, **({"dqp": 2} if _layer in (ERTH, EETH) else {}))
