"""Every CRC implementation against zlib; check.c has the lengths and alignments."""

import itertools
import platform
import random
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

from tests.needs import need_tools

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pthread"]
INCLUDES = [f"-I{CSRC}", f"-I{CSRC}/include"]


def reference(size=70_001):
    data = random.Random(1).randbytes(size)
    sums = itertools.accumulate(data, lambda crc, byte: zlib.crc32(bytes([byte]), crc), initial=0)
    return struct.pack(f"=I{size}s{size + 1}I", size, data, *sums)


def build(folder, compiler, *flags):
    program = folder / "check"
    sources = [HERE / "check.c", *CSRC.glob("util/crc32*.c")]
    subprocess.run([compiler, *FLAGS, *INCLUDES, *flags, *sources, "-o", program], check=True)
    return program


def assert_variants_pass(command, expected):
    result = subprocess.run(command, input=reference(), capture_output=True, timeout=100)
    assert result.returncode == 0, result.stderr.decode()
    *checked, chosen = result.stdout.decode().split()
    assert checked == expected
    assert chosen == expected[-1]


def variants_of_this_cpu():
    features = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "x86_64": {"pclmul": {"pclmulqdq", "sse4_1"}, "vpclmul": {"vpclmulqdq", "avx2"}},
        "aarch64": {"arm64": {"crc32"}},
    }.get(platform.machine(), {})
    return ["portable", *(name for name, needed in needs.items() if needed <= features)]


@pytest.mark.parametrize(
    "flags", [[], ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]], ids=["plain", "sanitized"]
)
def test_native_variants_match_zlib(tmp_path, flags):
    assert_variants_pass([build(tmp_path, "cc", *flags)], variants_of_this_cpu())


def test_arm64_variants_match_zlib(tmp_path):
    need_tools("aarch64-linux-gnu-gcc", "qemu-aarch64")
    program = build(tmp_path, "aarch64-linux-gnu-gcc", "-static")
    assert_variants_pass(["qemu-aarch64", "-cpu", "cortex-a72", program], ["portable", "arm64"])
