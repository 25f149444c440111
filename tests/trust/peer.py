"""A peer made by hand from docs/protocol.md, so that it can break any rule. It speaks on loopback only.

It shares no code with mrc: the handshake is PyPI's noiseprotocol, and the ciphers libaegis and cryptography.
"""

import hashlib
import hmac
import os
import socket
import struct
import zlib
from typing import NamedTuple

from aeg import aegis128x2
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from noise.connection import NoiseConnection

(
    HELLO,
    COOKIE,
    CONNECT,
    ACCEPT,
    REFUSE,
    _,
    PING,
    PONG,
    CLOSE,
    CLOSED,
    RESET,
    FRAGMENT,
    ADDRESSES,
    PORT_STATUS,
) = range(1, 15)
KEYED, PUBLIC, BARE = range(3)
WRITE_ONLY, WRITE_IMMEDIATE, ACK, SACK, NACK = 0xCA, 0xCB, 0xD1, 0xDC, 0xDD
EAGER, OFFER, READ, LOOKUP = 1, 2, 4, 5
PATIENCE = 20
SECRET = "mrc1-" + bytes(range(32)).hex()
ID = 0x123456
EPOCH = 1 << 24

_HEADER = struct.Struct(">4B2I2H2Q16s16sH2x")
_PARAMETERS = struct.Struct(">Q3I2BHB3x")
_MARKER, _MAILBOX, _ENCRYPTS, _AEGIS = 0xF0, 1, 1, 64
_SEALED_KEY = b"\x5e\xa1"


class Setup(NamedTuple):
    type: int
    reason: int
    sqp: int
    source_tag: int
    body: bytes


def mapped(host):
    return bytes(10) + b"\xff\xff" + socket.inet_aton(host)


def with_crc(packet):
    return packet + zlib.crc32(packet).to_bytes(4, "little")


def is_sealed(packet):
    return packet[8] & 1 if packet[0] == _MARKER else packet[2:4] == _SEALED_KEY


def decode(packet):
    """For one without its trailer. None for a packet of MRC proper."""
    if packet[0] != _MARKER:
        return None
    _, _, kind, reason, _, sqp, _, _, _, source_tag, *_ = _HEADER.unpack_from(packet)
    return Setup(kind, reason, sqp % (1 << 24), source_tag, packet[_HEADER.size :])


def address_list(hosts, generation=0, mtu=1500):
    listed = (mapped(host) + struct.pack(">2BH", n + 1, n, mtu) for n, host in enumerate(hosts))
    return struct.pack(">2B2x", generation, len(hosts)) + b"".join(listed)


def offer(*, encrypt=True, aegis=True, addresses=(), instance=None, buffer=0):
    instance = instance or int.from_bytes(os.urandom(8))
    return _PARAMETERS.pack(
        instance, 0, buffer, 0, 255, encrypt * _ENCRYPTS | aegis * _AEGIS, 256, 0
    ) + address_list(addresses)


def _pre_shared_key(secret):
    if secret.startswith("mrc1-"):
        return bytes.fromhex(secret[5:])
    return hashlib.scrypt(
        hashlib.sha256(secret.encode()).digest(), salt=b"mrc psk", n=1 << 14, r=8, p=1, dklen=32
    )


def _expand(secret, label):
    return hmac.digest(secret, label + b"\x01", "sha256")


class Direction:
    def __init__(self, secret, aegis):
        self.secrets, self.aegis, self.keys = [secret], aegis, {}

    def key_and_nonce(self, counter):
        epoch = counter // EPOCH
        while len(self.secrets) <= epoch:
            self.secrets.append(_expand(self.secrets[-1], b"mrc key update"))
        if epoch not in self.keys:
            label = b"mrc aegis key" if self.aegis else b"mrc chacha key"
            self.keys[epoch] = _expand(self.secrets[epoch], label), _expand(self.secrets[epoch], b"mrc iv")
        (key, iv), (key_size, size) = self.keys[epoch], (16, 16) if self.aegis else (32, 12)
        return key[:key_size], (int.from_bytes(iv[:size]) ^ counter).to_bytes(size)

    def seal(self, counter, clear, text):
        key, nonce = self.key_and_nonce(counter)
        sealed = (
            aegis128x2.encrypt(key, nonce, text, clear)
            if self.aegis
            else ChaCha20Poly1305(key).encrypt(nonce, text, clear)
        )
        return clear + bytes(sealed) + counter.to_bytes(8)

    def open(self, packet):
        size = _HEADER.size if packet[0] == _MARKER else 12
        clear, sealed = packet[:size], packet[size:-8]
        key, nonce = self.key_and_nonce(int.from_bytes(packet[-8:]))
        text = (
            aegis128x2.decrypt(key, nonce, sealed, clear)
            if self.aegis
            else ChaCha20Poly1305(key).decrypt(nonce, sealed, clear)
        )
        return clear + bytes(text)


class Peer:
    def __init__(self, their_port=None, host="127.0.0.1", port=0):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((host, port))
        self.socket.settimeout(PATIENCE)
        self.host, self.port = self.socket.getsockname()
        self.their_port = their_port
        self.sent, self.heard = 0, []
        self.forget()

    def forget(self):
        self.tag = int.from_bytes(os.urandom(8))
        self.their_tag = self.their_id = self.psn = self.rqmsn = self.counter = 0
        self.outgoing = self.incoming = None
        self.encrypts = False

    def impersonate(self, other):
        for name in ("tag", "their_tag", "their_id", "psn", "rqmsn", "outgoing", "incoming", "encrypts"):
            setattr(self, name, getattr(other, name))
        self.counter, other.counter = other.counter, other.counter + 16

    def send(self, packet):
        self.sent += self.socket.sendto(packet, ("127.0.0.1", self.their_port))

    def receive(self):
        """The next packet, in the clear and without its trailer. `heard` keeps it as it came."""
        packet = self.socket.recv(65536)
        self.heard.append(packet)
        return self.incoming.open(packet) if is_sealed(packet) else packet[:-4]

    def _seal(self, clear, text):
        self.counter += 1
        return self.outgoing.seal(self.counter - 1, clear, text)

    def setup_packet(self, kind, body=b"", *, version=3, reason=0, sealed=None):
        if sealed is None:
            sealed = bool(self.outgoing) and kind >= PING and kind not in (RESET, FRAGMENT)
        names = self.their_id, sealed << 24 | ID, self.port, self.port, self.their_tag, self.tag
        ends = mapped(self.host), mapped("127.0.0.1"), self.their_port
        header = _HEADER.pack(_MARKER, version, kind, reason, *names, *ends)
        return self._seal(header, body) if sealed else with_crc(header + body)

    def setup(self, kind, body=b"", **fields):
        self.send(self.setup_packet(kind, body, **fields))

    def expect(self, *kinds):
        while not ((setup := decode(self.receive())) and setup.type in kinds):
            pass
        return setup

    def answers(self):
        """All that has come in answer so far. The engine takes packets in order, so a HELLO marks the end.

        Acknowledgements leave after set-up packets, hence the second. Neither counts as sent or heard.
        """
        packets, sent = [], self.sent
        for _ in range(2):
            mark = os.urandom(8)
            tag, self.tag = self.tag, int.from_bytes(mark)
            self.setup(HELLO, bytes(20))
            self.tag = tag
            packets += iter(lambda mark=mark: None if (p := self.receive())[16:24] == mark else p, None)
            self.heard.pop()
        self.sent = sent
        return packets

    def cookie(self):
        self.setup(HELLO, bytes(20))
        return self.expect(COOKIE).body[:8]

    def _start_noise(self, mode, secret, dialler_id, dialler_tag, dials):
        self.noise = NoiseConnection.from_name(b"Noise_NNpsk0_25519_ChaChaPoly_SHA256")
        self.noise.set_as_initiator() if dials else self.noise.set_as_responder()
        self.noise.set_psks(_pre_shared_key(secret) if mode == KEYED else bytes(32))
        self.noise.set_prologue(b"mrc\x03" + bytes([mode]) + dialler_id.to_bytes(3) + dialler_tag.to_bytes(8))
        self.noise.start_handshake()

    def _learn(self, ours, theirs, mode):
        _, self.their_psn, _, _, _, self.their_flags, _, _ = _PARAMETERS.unpack_from(theirs)
        if mode != BARE:
            protocol, aegis = self.noise.noise_protocol, bool(ours[21] & self.their_flags & _AEGIS)
            self.outgoing = Direction(protocol.cipher_state_encrypt.k, aegis)
            self.incoming = Direction(protocol.cipher_state_decrypt.k, aegis)
            self.encrypts = bool(ours[21] & _ENCRYPTS)

    def connect_body(self, mode=KEYED, secret=SECRET, **options):
        """What follows the cookie."""
        self.offer = message = offer(**options)
        if mode != BARE:
            self._start_noise(mode, secret, ID, self.tag, dials=True)
            message = bytes(self.noise.write_message(message))
        return bytes([mode, 0, 0, 0]) + message

    def connect(self, mode=KEYED, **options):
        """Leaves the connection half open."""
        self.request = self.setup_packet(CONNECT, self.cookie() + self.connect_body(mode, **options))
        self.send(self.request)
        self.acceptance = setup = self.expect(ACCEPT, REFUSE)
        assert setup.type == ACCEPT, setup
        self.their_id, self.their_tag = setup.sqp, setup.source_tag
        self._learn(self.offer, setup.body if mode == BARE else self.noise.read_message(setup.body), mode)
        return self

    def listen(self, public=False):
        """Gives one dialler a cookie, and returns its CONNECT."""
        hello = self.receive()
        self.their_port = int.from_bytes(hello[12:14])
        self.their_id, self.their_tag = decode(hello).sqp, decode(hello).source_tag
        self.setup(COOKIE, bytes(8) + decode(hello).body[8:19] + bytes([public]))
        return self.expect(CONNECT)

    def accept(self, request, **options):
        mode, ours = request.body[8], offer(**options)
        self._start_noise(mode, SECRET, self.their_id, self.their_tag, dials=False)
        theirs = self.noise.read_message(request.body[12:])
        self.setup(ACCEPT, bytes(self.noise.write_message(ours)))
        self._learn(ours, theirs, mode)
        return self

    def ping(self):
        self.setup(PING, bytes(20))
        return self

    def establish(self):
        """Answers pings, up to the full-sized one that makes a plane."""
        self.ping()
        while True:
            body = self.expect(PING).body
            self.setup(PONG, body[:15] + bytes([1, 0, 0, 0, 0]))
            if int.from_bytes(body[8:10]):
                return self

    def with_icrc(self, packet):
        size = 8 + len(packet) + 4
        ip = struct.pack(">2B3H2BH", 0x45, 0xFF, 20 + size, 0, 0x4000, 0xFF, socket.IPPROTO_UDP, 0xFFFF)
        ip += socket.inet_aton(self.host) + socket.inet_aton("127.0.0.1")
        udp = struct.pack(">4H", self.port, self.their_port, size, 0xFFFF)
        return packet + with_crc(b"\xff" * 8 + ip + udp + packet[:4] + b"\xff" + packet[5:])[-4:]

    def seal(self, packet):
        """Ends a packet of MRC proper as the connection does."""
        return (
            self._seal(packet[:2] + _SEALED_KEY + packet[4:12], packet[12:])
            if self.encrypts
            else self.with_icrc(packet)
        )

    def control(self, opcode, psn, rest):
        return self.seal(struct.pack(">BxH2I", opcode, 0xFFFF, self.their_id, psn) + rest)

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
