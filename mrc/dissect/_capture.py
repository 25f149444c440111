"""Finding MRC and set-up packets in captures, on any port and inside GSO or GRO bursts."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from scapy.error import Scapy_Exception
from scapy.layers.inet import UDP, UDPerror
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet, Raw, bind_bottom_up, bind_top_down
from scapy.utils import PcapReader

from mrc.dissect import _layers, _setup
from mrc.dissect._layers import BTH, BTH_SIZE, ICRC_SIZE, RETH, SEAL_SIZE, UDP_SIZE, Sealed, icrc
from mrc.dissect._setup import Setup

_DEFAULT_PORT = 4971
_PMTUS = (256, 512, 1024, 2048, 4096)
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes followed by their own CRC
_OWN_KEYS = (_layers.DEFAULT_KEY, _layers.TRANSLATED_KEY, _layers.SEALED_KEY)
_Address = tuple[str, int]


class _Datagram(Packet):
    """Hands a UDP payload to the layer that its first byte calls for."""

    @classmethod
    def dispatch_hook(cls, _pkt: bytes = b"", *_: object, **__: object) -> type[Packet]:
        layer = Setup if _is_setup(_pkt) else BTH
        return layer if layer.is_whole(_pkt) else Raw


def bind_port(port: int) -> None:
    """Make scapy's own `sniff` and `rdpcap` decode datagrams to and from `port`, as they do for 4971."""
    bind_bottom_up(UDP, _Datagram, dport=port)
    bind_bottom_up(UDP, _Datagram, sport=port)


@dataclass(frozen=True)
class Captured:
    """One packet of a capture. `size` exceeds `len(data)` if the capture or a switch cut it short."""

    time: float
    source: _Address
    destination: _Address
    flow_label: int
    dscp: int
    ecn: int
    size: int
    data: bytes = field(repr=False)
    frame: Packet = field(repr=False, compare=False)

    @property
    def sealed(self) -> bool:
        """Whether all but its first header is encrypted."""
        return _is_sealed(self.data)

    @property
    def icrc_ok(self) -> bool | None:
        """Whether the ICRC, or a set-up packet's CRC, is right; None if it was cut off, or is sealed."""
        if self.sealed or len(self.data) < self.size:
            return None
        return _icrc_matches(self.source, self.destination, self.data)

    @cached_property
    def packet(self) -> Packet:
        """The layers, from BTH or Setup up. They are decoded on first use, since that is the slow part."""
        layer = _Datagram.dispatch_hook(self.data)
        if len(self.data) == self.size or layer is Raw:
            return layer(self.data)
        if self.sealed:
            packet = layer(self.data[: BTH_SIZE if layer is BTH else _setup.HEADER_SIZE])
            return packet / Sealed(ciphertext=self.data[len(packet) :], tag=b"", counter=None)
        # Stand-ins for the missing trailer keep the last bytes present from being taken for it.
        pad = self.data[1] >> 4 & 3 if layer is BTH else 0
        packet = layer(self.data + bytes(pad + ICRC_SIZE))
        packet.fields.update({"padding": b"", "icrc": b""} if layer is BTH else {"crc": b""})
        return packet


def read_capture(path: str | os.PathLike[str], port: int | None = None) -> Iterator[Captured]:
    """Each MRC or set-up packet of a pcap or pcapng file, with GSO and GRO bursts taken apart.

    Packets are recognised by their shape, on any UDP port. With `port`, every datagram to that port counts
    as MRC, however damaged, and no other does.
    """
    with open(path, "rb") as file:
        try:
            frames = PcapReader(file)  # type: ignore[arg-type]  # it takes open files too
        except Scapy_Exception as error:
            raise ValueError(f"{os.fspath(path)} is not a pcap or pcapng file: {error}") from error
        for frame in frames:
            for layer in frame.iterpayloads():
                if isinstance(layer, UDPerror):  # quoted by an ICMP error
                    break
                if isinstance(layer, UDP) and (packets := list(_packets_in(frame, layer, port))):
                    yield from packets
                    break


def _packets_in(frame: Packet, udp: Packet, port: int | None) -> Iterator[Captured]:
    ip = _layers.ip_below(udp)
    datagram = bytes(udp.original[UDP_SIZE : udp.len])
    if ip is None or len(datagram) < BTH_SIZE:
        return
    length = udp.len - UDP_SIZE
    if not (_looks_like_mrc(datagram, length) if port is None else udp.dport == port):
        return
    source, destination = _layers.ends(udp, ip)
    flow_label, traffic_class = (ip.fl, ip.tc) if isinstance(ip, IPv6) else (0, ip.tos)
    dscp, ecn = divmod(traffic_class, 4)
    while len(datagram) >= BTH_SIZE:
        size = _first_size(source, destination, datagram, length)
        yield Captured(
            float(frame.time), source, destination, flow_label, dscp, ecn, size, datagram[:size], frame
        )
        datagram, length = datagram[size:], length - size


def _is_setup(data: bytes) -> bool:
    return bool(data) and data[0] == _setup.MARKER


def _is_sealed(data: bytes) -> bool:
    if _is_setup(data):
        return data[1] in _setup.VERSIONS and bool(data[8] & _setup.SEALED_FLAG)
    return data[2:4] == _layers.SEALED_KEY


def _icrc_matches(source: _Address, destination: _Address, packet: bytes) -> bool:
    if _is_setup(packet):
        return zlib.crc32(packet) == _CRC_RESIDUE
    return icrc(source, destination, packet[:-ICRC_SIZE]) == packet[-ICRC_SIZE:]


def _starts_with_bth(data: bytes) -> bool:
    return len(data) >= BTH_SIZE and data[0] in _layers.OPCODES and not (data[1] & 0x0F or data[8] & 0x4F)


def _starts_with_setup(data: bytes) -> bool:
    return (
        len(data) >= BTH_SIZE
        and data[0] == _setup.MARKER
        and data[1] in _setup.VERSIONS
        and data[2] in _setup.TYPES
        and data[8] <= _setup.SEALED_FLAG
        and not any(data[66:68])  # reserved
    )


def _setup_size(data: bytes, length: int) -> int:
    """A set-up packet states no length, so in a burst only its CRC shows where it ends."""
    running = zlib.crc32(data[: _setup.HEADER_SIZE])
    for start in range(_setup.HEADER_SIZE, len(data) - 3, 4):
        running = zlib.crc32(data[start : start + 4], running)
        if running == _CRC_RESIDUE:
            return start + 4
    return length


def _sealed_size(data: bytes, length: int) -> int:
    """Nothing readable gives the length, but ciphertext will not pass for the next packet's header."""
    least = (_setup.HEADER_SIZE if _is_setup(data) else BTH_SIZE) + SEAL_SIZE
    for start in range(least, len(data) - BTH_SIZE + 1, 4):
        if data[start] != _setup.MARKER and data[start] not in _layers.OPCODES:
            continue
        rest = data[start : start + _setup.HEADER_SIZE]
        if _starts_with_setup(rest) or (_starts_with_bth(rest) and rest[2:4] in _OWN_KEYS and not rest[4]):
            return start
    return length


def _possible_sizes(data: bytes) -> list[int]:
    """The sizes that the headers allow the first packet of `data`. The PMTU is not on the wire."""
    opcode = data[0]
    headers = _layers.headers_after_bth(opcode, bool(data[8] & _layers.TS_FLAG))
    overhead = BTH_SIZE + sum(map(_layers.size_of, headers)) + ICRC_SIZE
    if opcode not in _layers.WRITES:
        return [overhead] if headers else []
    if opcode in (_layers.FIRST, _layers.MIDDLE):
        return [overhead + pmtu for pmtu in _PMTUS]
    reth_end = BTH_SIZE + sum(map(_layers.size_of, headers[: headers.index(RETH) + 1]))
    dmalen = int.from_bytes(data[reth_end - 4 : reth_end])
    only = opcode in (_layers.ONLY, _layers.ONLY_IMMEDIATE)
    payloads = {dmalen} if only else {dmalen % pmtu or pmtu for pmtu in _PMTUS}
    return sorted(overhead + payload + -payload % 4 for payload in payloads if payload <= _PMTUS[-1])


def _fitting_sizes(data: bytes, length: int) -> list[int]:
    """The possible sizes that end the datagram, or that another packet follows."""
    return [
        size
        for size in _possible_sizes(data)
        if size == length
        or _starts_with_setup(data[size : size + _setup.HEADER_SIZE])
        or (_starts_with_bth(data[size : size + BTH_SIZE]) and data[2:4] == data[size + 2 : size + 4])
    ]


def _looks_like_mrc(data: bytes, length: int) -> bool:
    if _starts_with_setup(data):
        return length >= _setup.HEADER_SIZE + _setup.CRC_SIZE
    if not _starts_with_bth(data):
        return False
    if _is_sealed(data):
        return length % 4 == 0
    if len(data) < length:
        return length % 4 == 0 and any(size <= length for size in _possible_sizes(data))
    return bool(_fitting_sizes(data, length))


def _first_size(source: _Address, destination: _Address, data: bytes, length: int) -> int:
    """Where the first packet ends in a datagram of `length` bytes, of which `data` was captured."""
    if _is_sealed(data):
        return _sealed_size(data, length)
    if _is_setup(data):
        return _setup_size(data, length)
    fitting = _fitting_sizes(data, length)
    if len(fitting) == 1:
        return fitting[0]
    # Either the payload resembles a header or the next header is damaged: the ICRC knows.
    for size in _possible_sizes(data):
        if size <= len(data) and _icrc_matches(source, destination, data[:size]):
            return size
    return fitting[0] if fitting else length


bind_port(_DEFAULT_PORT)
for _layer in (BTH, Setup):
    bind_top_down(UDP, _layer, dport=_DEFAULT_PORT)
