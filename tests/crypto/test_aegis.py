"""Every AEGIS-128X2 implementation against the specification's vectors and libaegis."""

import functools
import platform
import random
import struct
import subprocess
from pathlib import Path

import pytest
from aeg import aegis128x2

from tests.crypto.programs import SANITIZED, build
from tests.needs import need_tools

SOURCES = ["crypto/ae*.c"]
KEY, NONCE = bytes(range(16)), bytes(range(16, 32))
VECTORS = [
    (b"", b"", "63117dc57756e402819a82e13eca8379"),
    (
        bytes([1, 2, 3, 4]) * 2,
        bytes([4, 5, 6, 7]) * 30,
        "5795544301997f93621b278809d6331b3bfa6f18e90db12c4aa35965b5e98c5f"
        "c6fb4e54bcb6111842c20637252eff747cb3a8f85b37de80919a589fe0f24872"
        "bc926360696739e05520647e390989e1eb5fd42f99678a0276a498f8c454761c"
        "9d6aacb647ad56be62b29c22cd4b5761b38f43d5a5ee062f"
        "1aebc200804f405cab637f2adebb6d77",
    ),
]


def random_case(generator, clear, head, body, padding):
    key, iv, counter = generator.randbytes(16), generator.randbytes(16), generator.getrandbits(64)
    ad, text = generator.randbytes(clear), generator.randbytes(head + body) + bytes(padding)
    sealed = aegis128x2.encrypt(key, (int.from_bytes(iv) ^ counter).to_bytes(16), text, ad)
    return struct.pack("=5Q", counter, clear, head, body, padding) + key + iv + ad + text + sealed


@functools.cache
def cases():
    generator = random.Random(1)
    pick = generator.randrange
    sizes = [(pick(140), head, body, pick(4)) for head in (0, 1, 16, 63, 64, 65) for body in range(200)]
    sizes += [(20, head, 0, padding) for head in range(135) for padding in range(4)]
    sizes += [(pick(70), pick(140), pick(9200), pick(4)) for _ in range(200)]
    sizes += [(0, 0, 65536, 0), (1000, 3, 70001, 3)]
    return [
        *(
            struct.pack("=5Q", 0, len(ad), 0, len(text), 0) + KEY + NONCE + ad + text + bytes.fromhex(sealed)
            for ad, text, sealed in VECTORS
        ),
        *(random_case(generator, *each) for each in sizes),
    ]


def assert_variants_pass(command, expected):
    result = subprocess.run(command, input=b"".join(cases()), capture_output=True, timeout=100)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.decode().split() == [str(len(cases())), *expected, (expected or ["none"])[-1]]


def variants_of_this_cpu():
    features = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "x86_64": {"aesni": {"aes"}, "vaes": {"aes", "vaes", "avx2"}},
        "aarch64": {"arm64": {"aes"}},
    }.get(platform.machine(), {})
    return [name for name, needed in needs.items() if needed <= features]


@pytest.fixture(scope="module")
def optimized(tmp_path_factory):
    return build(tmp_path_factory.mktemp("aegis"), "aegis", SOURCES, ["-O2"])


def test_native_variants(optimized):
    assert_variants_pass([optimized], variants_of_this_cpu())


def test_native_variants_under_sanitizers(tmp_path):
    assert_variants_pass([build(tmp_path, "aegis", SOURCES, SANITIZED)], variants_of_this_cpu())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "expected"), [("Nehalem", []), ("Westmere", ["aesni"]), ("Haswell", ["aesni"])]
)
def test_an_older_cpu_runs_only_what_it_has(optimized, cpu, expected):
    need_tools("qemu-x86_64")
    assert_variants_pass(["qemu-x86_64", "-cpu", cpu, optimized], expected)


def test_arm64_variant(tmp_path):
    need_tools("aarch64-linux-gnu-gcc", "qemu-aarch64")
    program = build(tmp_path, "aegis", SOURCES, ["-O2", "-static"], "aarch64-linux-gnu-gcc")
    assert_variants_pass(["qemu-aarch64", "-cpu", "cortex-a72", program], ["arm64"])
