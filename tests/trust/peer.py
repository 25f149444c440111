"""A peer made by hand from docs/protocol.md, so that it can break any rule. It speaks on loopback only."""

import hmac
import os
import socket
import struct
import zlib
from ipaddress import ip_address
from typing import NamedTuple

from mrc._tools.map._wire import End, _icrc

HELLO, COOKIE, CONNECT, ACCEPT, REFUSE, PROOF, PING, PONG, CLOSE, CLOSED, RESET = range(1, 12)
WRITE_ONLY, WRITE_IMMEDIATE = 0xCA, 0xCB
EAGER, OFFER, READ, LOOKUP = 1, 2, 4, 5
PATIENCE = 20

_HEADER = struct.Struct(">4B2I2H2Q16s16sH2x")
_OFFER = struct.Struct(">16sQII2BH2B2x")
_MARKER, _MAILBOX = 0xF0, 1


class Setup(NamedTuple):
    type: int
    reason: int
    sqp: int
    source_tag: int
    body: bytes


def mapped(host):
    return bytes(10) + b"\xff\xff" + socket.inet_aton(host)


def decode(packet):
    """None for a packet of MRC proper."""
    if packet[0] != _MARKER:
        return None
    _, _, kind, reason, _, sqp, _, _, _, source_tag, *_ = _HEADER.unpack_from(packet)
    return Setup(kind, reason, sqp, source_tag, packet[_HEADER.size : -4])


def offer(*, secret=False, addresses=(), nonce=None, instance=None, buffer=0):
    instance = instance or int.from_bytes(os.urandom(8))
    fixed = _OFFER.pack(nonce or os.urandom(16), instance, 0, buffer, 255, secret, 256, 0, len(addresses))
    listed = (mapped(host) + struct.pack(">2BH", n + 1, n, 1500) for n, host in enumerate(addresses))
    return fixed + b"".join(listed)


class Peer:
    def __init__(self, their_port=None, host="127.0.0.1", port=0):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((host, port))
        self.socket.settimeout(PATIENCE)
        self.host, self.port = self.socket.getsockname()
        self.their_port = their_port
        self.sent = 0
        self.forget()

    def forget(self):
        self.tag = int.from_bytes(os.urandom(8))
        self.their_tag = self.their_id = self.psn = self.rqmsn = 0

    def impersonate(self, other):
        for name in ("tag", "their_tag", "their_id", "psn", "rqmsn"):
            setattr(self, name, getattr(other, name))

    def send(self, packet):
        self.sent += self.socket.sendto(packet, ("127.0.0.1", self.their_port))

    def setup(self, kind, body=b"", *, version=2):
        names = self.their_id, 0x123456, self.port, self.port, self.their_tag, self.tag
        ends = mapped(self.host), mapped("127.0.0.1"), self.their_port
        packet = _HEADER.pack(_MARKER, version, kind, 0, *names, *ends) + body
        self.send(packet + zlib.crc32(packet).to_bytes(4, "little"))

    def expect(self, *kinds):
        while not ((setup := decode(self.socket.recv(65536))) and setup.type in kinds):
            pass
        return setup

    def answers(self):
        """All that has come in answer so far. The engine takes packets in order, so a HELLO marks the end.

        Acknowledgements leave after set-up packets, hence the second. Neither counts as sent.
        """
        packets, sent = [], self.sent
        for _ in range(2):
            mark = os.urandom(8)
            tag, self.tag = self.tag, int.from_bytes(mark)
            self.setup(HELLO, bytes(8))
            self.tag = tag
            packets += iter(
                lambda mark=mark: None if (p := self.socket.recv(65536))[16:24] == mark else p, None
            )
        self.sent = sent
        return packets

    def cookie(self):
        self.setup(HELLO, bytes(8))
        return self.expect(COOKIE).body

    def learn(self, setup):
        self.their_id, self.their_tag = setup.sqp, setup.source_tag
        self.their_nonce, _, self.their_psn, *_ = _OFFER.unpack_from(setup.body, 8)

    def connect(self, **options):
        """Leaves the connection half open."""
        ours = offer(**options)
        self.nonce = ours[:16]
        self.setup(CONNECT, self.cookie() + ours)
        self.learn(self.expect(ACCEPT))
        return self

    def listen(self, **options):
        """Takes one dialler as far as its proof."""
        packet = self.socket.recv(65536)
        self.their_port = int.from_bytes(packet[12:14])
        self.their_id, self.their_tag = decode(packet).sqp, decode(packet).source_tag
        self.setup(COOKIE, bytes(8))
        self.learn(self.expect(CONNECT))
        self.setup(ACCEPT, bytes(8) + offer(**options))

    def proof(self, secret, role=b"dialler"):
        transcript = self.nonce + self.tag.to_bytes(8) + self.their_nonce + self.their_tag.to_bytes(8)
        return hmac.digest(secret, b"mrc 1 " + role + transcript, "sha256")

    def ping(self):
        self.setup(PING, bytes(12))
        return self

    def establish(self):
        """Answers pings, up to the full-sized one that makes a plane."""
        self.ping()
        while True:
            body = self.expect(PING).body[:12]
            self.setup(PONG, body)
            if int.from_bytes(body[8:10]):
                return self

    def seal(self, body):
        source, target = End(ip_address(self.host), self.port), End(ip_address("127.0.0.1"), self.their_port)
        return body + _icrc(source, target, body)

    def packet(self, key, payload, *, va=0, immediate=None, psn=None, size=None):
        """A write, by default the next in order. `size` makes it the end of a longer message."""
        if psn is None:
            psn, self.psn = self.psn, self.psn + 1
        self.rqmsn += immediate is not None
        opcode, pad = WRITE_ONLY if immediate is None else WRITE_IMMEDIATE, -len(payload) % 4
        base = struct.pack(">2BH2I", opcode, pad << 4, 0xFFFF, self.their_id, psn)
        rest = struct.pack(">2HQ2I", self.rqmsn % 65536, 0, va, key, size or len(payload))
        return self.seal(
            base + rest + (b"" if immediate is None else immediate.to_bytes(4)) + payload + bytes(pad)
        )

    def write(self, key, payload, **fields):
        self.send(self.packet(key, payload, **fields))

    def record(self, kind, body=b"", *, subject=0, size=0, key=0):
        self.write(_MAILBOX, struct.pack(">2Q2I", subject, size, 1, key) + body, immediate=kind)
