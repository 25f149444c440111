"""Keys, nonces and both ciphers against `cryptography` and libaegis."""

import random

import pytest
from aeg import aegis128x2
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

SECRET = bytes(range(32))


def expand(secret, label, size=32):
    return HKDFExpand(SHA256(), size, label.encode()).derive(secret)


def reference(cipher, secret, counter, clear, text):
    size = 16 if cipher == "aegis" else 12
    nonce = (int.from_bytes(expand(secret, "mrc iv", size)) ^ counter).to_bytes(size)
    if cipher == "aegis":
        return clear + aegis128x2.encrypt(expand(secret, "mrc aegis key", 16), nonce, text, clear)
    return clear + ChaCha20Poly1305(expand(secret, "mrc chacha key")).encrypt(nonce, text, clear)


@pytest.fixture(params=["chacha", "aegis"])
def cipher(request, call):
    if request.param == "aegis" and not call("has-aegis")[0]:
        pytest.skip("needs AES instructions")
    assert call("key", b"\2" if request.param == "aegis" else b"\1", SECRET)[0]
    return request.param


def opened(call, counter, clear_size, packet):
    return call("open", counter.to_bytes(8), clear_size.to_bytes(8), packet)


def test_packets_equal_the_reference(call, cipher):
    generator = random.Random(2)
    for counter in [0, 1, 2**32, 2**64 - 1, *(generator.getrandbits(64) for _ in range(200))]:
        limits = [generator.choice([1, most]) for most in (70, 70, 2000)]
        clear, head, body = (generator.randbytes(generator.randrange(limit)) for limit in limits)
        padding = bytes(generator.randrange(4))
        packet = reference(cipher, SECRET, counter, clear, head + body + padding)
        assert call("seal", counter.to_bytes(8), clear, head, body, padding) == (True, packet)
        assert opened(call, counter, len(clear), packet) == (True, head + body + padding)


def test_an_altered_or_cut_packet_leaves_no_plaintext(call, cipher):
    packet = reference(cipher, SECRET, 7, b"clear", b"x" * 70)
    assert opened(call, 7, 5, packet)[0]
    assert opened(call, 8, 5, packet) == (False, bytes(70))
    assert opened(call, 7, 4, packet) == (False, bytes(71))
    for at in range(len(packet)):
        assert opened(call, 7, 5, packet[:at] + bytes([packet[at] ^ 0x80]) + packet[at + 1 :]) == (
            False,
            bytes(70),
        )
        assert opened(call, 7, 5, packet[:at]) == (False, bytes(max(0, at - 21)))


def test_an_update_gives_the_next_key_and_keeps_nothing_of_the_old(call, cipher):
    secret = SECRET
    for _ in range(3):
        old, secret = secret, expand(secret, "mrc key update")
        done, memory = call("update")
        gone = old, secret, expand(old, f"mrc {cipher} key"), expand(old, "mrc iv")
        assert done and not any(each[:12] in memory for each in gone)
        assert opened(call, 0, 0, reference(cipher, secret, 0, b"", b"new")) == (True, b"new")
        assert not opened(call, 0, 0, reference(cipher, old, 0, b"", b"old"))[0]


@pytest.mark.parametrize("nth", [1, 2, 3])
def test_an_update_without_memory_keeps_the_key(call, cipher, nth):
    call("fail-hmac", bytes([nth]))
    assert not call("update")[0]
    assert opened(call, 0, 0, reference(cipher, SECRET, 0, b"", b"text")) == (True, b"text")


def test_threads_share_a_key(call, cipher):
    assert call("share", bytes(range(150)))[0]
