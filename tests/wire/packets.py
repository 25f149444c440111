"""Sample packets and captures for the tests of both decoders."""

import random
from pathlib import Path

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from mrc.dissect import (
    AETH,
    BTH,
    EETH,
    ERTH,
    METH,
    NETH,
    PETH,
    RETH,
    SETH,
    TSETH,
    Addresses,
    CCState,
    Close,
    Cookie,
    Hello,
    ImmDt,
    Mode,
    Noise,
    Offer,
    OfferAddress,
    Parameters,
    Piece,
    Ping,
    PortStatus,
    Proof,
    Sealed,
    Setup,
    Trial,
)

MANUAL = Path(__file__).parents[2] / "docs/captures.md"

V4 = IP(src="192.0.2.1", dst="192.0.2.2", id=77, tos=0xC2)
V6 = IPv6(src="2001:db8::1", dst="2001:db8::2", fl=0xABCDE, tc=0xC2)
ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")

_METH = METH(rqmsn=0x0102, msn=0x0304)
_RETH = RETH(va=0x1122334455667788, r_key=0x99AABBCC, dmalen=5)
_CONTEXTS = {"spdcid": 0x1234, "dpdcid": 0x5678}
_STAMP = {"tx_timestamp": 0xBEEF, "tsr": 1, "ftype": 1}

# Each packet with its bytes up to the ICRC, worked out from the specification's tables a row at a time.
VECTORS = {
    "write": (
        BTH(dqp=0x123456, psn=0xABCDEF, ackreq=1) / _METH / _RETH / b"hello",
        "ca30ffff 00123456 80abcdef 01020304 11223344 55667788 99aabbcc 00000005 68656c6c 6f000000",
    ),
    "stamped write with immediate": (
        BTH(dqp=7, psn=9, rtx=1, se=1)
        / _METH
        / TSETH(**_STAMP)
        / _RETH
        / ImmDt(immediate=0xFEEDF00D)
        / b"hello",
        "cbb0ffff 00000007 30000009 01020304 beef8001 11223344 55667788 99aabbcc 00000005 feedf00d"
        "68656c6c 6f000000",
    ),
    "ack": (BTH(dqp=7, psn=9) / AETH(msn=0x010203), "d100ffff 00000007 00000009 1f010203"),
    "nak": (
        BTH(dqp=7, psn=9, p_key=0x8001) / AETH(syndrome="REMOTE_ACCESS", msn=4),
        "d1008001 00000007 00000009 62000004",
    ),
    "sack": (
        BTH(dqp=7, psn=405)
        / SETH(
            m="SKIP",
            ack_psn_offset=-2,
            entropy=0xC001BCDE,
            cack_psn=405,
            mpr=8,
            sack_offset=268,
            sack_bitmap=1 << 63 | 0b1101,
            **_CONTEXTS,
        )
        / CCState(
            tx_timestamp=0xBEEF, ooo_count=0x4321, restore_cwnd=1, rcv_cwnd_pen=0x45, rcvd_bytes=0x0A0B0C
        ),
        "dc00ffff 00000007 00000195 0020fffe c001bcde 12345678 00000195 0008010c 80000000 0000000d"
        "beef4321 c50a0b0c",
    ),
    "probe reply": (
        BTH(dqp=7) / SETH(m="ALWAYS_SKIP", pr=1, ack_psn_offset=-3, cc_fl=5) / CCState(),
        "dc00ffff 00000007 00000000 0042fffd 00000000 00000000 00000000 05000000 00000000 00000000"
        "00000000 00000000",
    ),
    "nack": (
        BTH(dqp=7, psn=9)
        / NETH(
            nack_reason="NO_RESOURCE",
            vendor_info=0x77,
            entropy=0xC001BCDE,
            nack_psn=9,
            tx_timestamp=3,
            **_CONTEXTS,
        ),
        "dd00ffff 00000007 00000009 00000a77 c001bcde 12345678 00000009 20000003",
    ),
    "probe": (
        BTH(dqp=7) / PETH(vendor_info=0x77, probe_id=0xFFFD, **_CONTEXTS, **_STAMP),
        "de00ffff 00000007 00000000 00000077 fffd0000 12345678 beef8001",
    ),
    "endpoint request": (
        BTH(psn=0x4242) / ERTH(op="EV_PROBE", vendor_info=0x77, port_status_mask=0x80000006, **_STAMP),
        "d800ffff 00000002 00004242 00010077 80000006 00000000 beef8001",
    ),
    "endpoint response": (
        BTH(psn=0x4242) / EETH(op="EV_PROBE", tx_timestamp=0xBEEF),
        "d900ffff 00000002 00004242 00040000" + "00000000" * 6 + "beef0000 00000000",
    ),
}


def _setup(kind, reason, body, body_hex="", version=3):
    header = Setup(
        version=version,
        type=kind,
        reason=reason,
        attempt=3,
        dqp=0x010203,
        sqp=0x040506,
        reply_port=4971,
        source_port=49153,
        destination_tag=0x1111111122222222,
        source_tag=0x3333333344444444,
        source_address="::ffff:192.0.2.1",
        destination_address="2001:db8::2",
        destination_port=0x1234,
    )
    return header / body if body else header, (
        f"f0{version:02x}{kind:02x}{reason:02x} 03010203 {isinstance(body, Sealed):02x}040506 136bc001"
        "11111111 22222222 33333333 44444444"
        "00000000 00000000 0000ffff c0000201 20010db8 00000000 00000000 00000002 12340000" + body_hex
    )


_COOKIE, _COOKIE_HEX = Cookie(cookie=0xC0C1C2C3C4C5C6C7), "c0c1c2c3 c4c5c6c7"
_PING, _PING_HEX = Ping(sent_at=0x0102030405060708, payload_size=256, pair=9), "01020304 05060708 01000900"
_OFFER = Offer(
    nonce=bytes(range(16)),
    instance=0xA1A2A3A4A5A6A7A8,
    first_psn=0xABCDEF,
    receive_buffer=1 << 22,
    mpr=8,
    flags="secret+service_time+confined",
    write_imm_limit=0x0120,
    thread=5,
    addresses=[
        OfferAddress(address="::ffff:192.0.2.1", port_number=1, device=2, mtu=9000),
        OfferAddress(address="2001:db8::1", port_number=3, device=4, mtu=1500),
    ],
)
_OFFER_HEX = (
    "00010203 04050607 08090a0b 0c0d0e0f a1a2a3a4 a5a6a7a8 00abcdef 00400000 08190120 05020000"
    "00000000 00000000 0000ffff c0000201 01022328 20010db8 00000000 00000000 00000001 030405dc"
)

_HELLO, _HELLO_HEX = (
    Hello(sent_at=0x0102030405060708, ev=0x0A0B, nic=3, public=1),
    "01020304 05060708 0a0b0301",
)
_TRIAL = Ping(sent_at=5, payload_size=256, pair=9, flags="sprayed+stalled") / Trial(
    traffic_class=0xC2, pinhole=7, generation=6, port_number=5, device=4
)
_TRIAL_HEX = "00000000 00000005 01000921 c2070605 04000000"
_ADDRESSES = Addresses(generation=6, addresses=_OFFER.addresses)
_ADDRESSES_HEX = "06020000" + _OFFER_HEX.replace(" ", "")[80:]
_PARAMETERS = (
    Parameters(
        instance=0xA1A2A3A4A5A6A7A8,
        first_psn=0xABCDEF,
        receive_buffer=1 << 22,
        rtt_us=70,
        mpr=8,
        flags="service_time+unconfined+aegis",
        write_imm_limit=0x0120,
        thread=5,
    )
    / _ADDRESSES
)
_PARAMETERS_HEX = "a1a2a3a4 a5a6a7a8 00abcdef 00400000 00000046 08680120 05000000" + _ADDRESSES_HEX
_NOISE, _NOISE_HEX = Noise(ephemeral=b"\xe1" * 32, ciphertext=b"\xc1" * 48), "e1" * 32 + "c1" * 48

# The same for set-up packets, from the tables of docs/protocol.md.
SETUP_VECTORS = {
    "HELLO": _setup(1, 0, Cookie() / _HELLO, "00" * 8 + _HELLO_HEX),
    "COOKIE": _setup(2, 0, _COOKIE / _HELLO, _COOKIE_HEX + _HELLO_HEX),
    "CONNECT": _setup(3, 0, _COOKIE / Mode(mode=2) / _PARAMETERS, _COOKIE_HEX + "02000000" + _PARAMETERS_HEX),
    "CONNECT public": _setup(3, 0, _COOKIE / Mode(mode=1) / _NOISE, _COOKIE_HEX + "01000000" + _NOISE_HEX),
    "ACCEPT": _setup(4, 0, _PARAMETERS, _PARAMETERS_HEX),
    "ACCEPT keyed": _setup(4, 0, _NOISE, _NOISE_HEX),
    "REFUSE": _setup(5, 12, None),
    "PING": _setup(7, 0, _TRIAL / bytes(200), _TRIAL_HEX + "00" * 200),
    "PONG": _setup(8, 0, _TRIAL, _TRIAL_HEX),
    "CLOSE": _setup(9, 2, Close(psn=0xABCDEF), "00abcdef"),
    "CLOSED": _setup(10, 0, Close(psn=7), "00000007"),
    "RESET": _setup(11, 0, None),
    "PIECE": _setup(12, 0, Piece(psn=7, offset=984, size=4132) / b"data", "00000007 03d81024 64617461"),
    "ADDRESSES": _setup(13, 0, _ADDRESSES, _ADDRESSES_HEX),
    "PORT_STATUS": _setup(14, 0, PortStatus(port_status_mask=0x80000006), "80000006"),
    "CONNECT 1": _setup(3, 0, _COOKIE / _OFFER, _COOKIE_HEX + _OFFER_HEX, version=1),
    "ACCEPT 2": _setup(4, 0, Cookie() / _OFFER, "00" * 8 + _OFFER_HEX, version=2),
    "PROOF 1": _setup(6, 0, Proof(hmac=b"\xab" * 32), "ab" * 32, version=1),
    "PING 1": _setup(7, 0, _PING / bytes(208), _PING_HEX + "00" * 208, version=1),
}
SAMPLES = {name: packet for name, (packet, _) in (VECTORS | SETUP_VECTORS).items()}

_SEAL, _SEAL_HEX = (
    Sealed(ciphertext=b"\xc1" * 20, tag=b"\x7a" * 16, counter=1 << 24 | 5),
    "c1" * 20 + "7a" * 16 + "00000000 01000005",
)

# These have no CRC, so their bytes are whole.
SEALED_VECTORS = {
    "write": (BTH(opcode=0xCA, dqp=7, psn=9) / _SEAL, "ca005ea1 00000007 00000009" + _SEAL_HEX),
    "ping": _setup(7, 0, _SEAL, _SEAL_HEX),
}


def on_wire(packet, ip=V4, port=4971):
    """The UDP payload, ICRC included."""
    return bytes(ip / UDP(sport=49153, dport=port) / packet)[len(ip) + 8 :]


def frame(*packets, ip=V4, port=4971):
    """One datagram. With several packets it is a burst, as a capture sees it under GSO or GRO."""
    parts = [packet if isinstance(packet, bytes) else on_wire(packet, ip, port) for packet in packets]
    return ETHER / ip / UDP(sport=49153, dport=port) / b"".join(parts)


def message(data, pmtu, immediate=False, stamped=False):
    """The packets of a write longer than `pmtu`."""
    for psn, offset in enumerate(range(0, len(data), pmtu)):
        last = offset + pmtu >= len(data)
        opcode = 0xC6 if offset == 0 else 0xC7 if not last else 0xC9 if immediate else 0xC8
        packet = BTH(opcode=opcode, dqp=7, psn=psn) / METH(msn=1)
        if stamped:
            packet /= TSETH()
        packet /= RETH(va=offset, dmalen=len(data))
        if opcode == 0xC9:
            packet /= ImmDt(immediate=42)
        yield packet / data[offset : offset + pmtu]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def flip(data, index):
    return data[:index] + bytes([data[index] ^ 0x08]) + data[index + 1 :]


def save(folder, frames, snaplen=None):
    path = folder / "capture.pcap"
    cut = []
    for whole in map(bytes, frames):
        cut.append(Ether(whole[:snaplen]) if snaplen else Ether(whole))
        cut[-1].wirelen = len(whole)
    wrpcap(str(path), cut)
    return path
