"""From secrets to pre-shared keys and fingerprints, against hashlib."""

import hashlib
import hmac

PSK = bytes(range(160, 192))
KEY = f"mrc1-{PSK.hex()}"


def stretched(secret):
    return hashlib.scrypt(hashlib.sha256(secret).digest(), salt=b"mrc psk", n=2**14, r=8, p=1, dklen=32)


def test_a_generated_key_is_used_as_it_is_however_it_was_pasted(call):
    fingerprint = hmac.digest(PSK, b"mrc fingerprint\1", "sha256")[:8].hex("-", 2)
    spellings = KEY, f"\ufeff {KEY}\r\n", KEY.upper(), f'"{KEY}"\u00a0', f"{KEY[:40]}\n  {KEY[40:]}"
    for secret in (*(each.encode() for each in spellings), f"{KEY}\r\n".encode("utf-16")):
        assert call("psk", secret) == (True, PSK, fingerprint.encode(), KEY.encode())


def test_any_other_secret_is_stretched_byte_for_byte(call):
    almost = KEY[:-1], KEY + "0", KEY[:-1] + "g", KEY[5:]
    for secret in (b"a", b"a\0", b"a\n", bytes(range(256)) * 9, *(each.encode() for each in almost)):
        assert call("psk", secret)[:2] == (True, stretched(secret))
