"""Builds and runs the C programs that need clang's sanitizers."""

import random
import subprocess

from tests.needs import need_tools

# A child inherits Python's peak memory, which libFuzzer would take for its own.
FUZZER_OPTIONS = ["-len_control=0", "-timeout=30", "-rss_limit_mb=0", "-malloc_limit_mb=2048"]


def build(source, folder, *settings):
    need_tools("make", "clang")
    subprocess.run(["make", "-s", "-j2", "-C", source, f"OUT={folder}", *settings], check=True)
    return folder


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr[-8000:]
    return result


def sow(corpus):
    """From nothing, libFuzzer would spend a short run on inputs of a few moves."""
    for seed in range(1000):
        (corpus / str(seed)).write_bytes(random.Random(seed).randbytes(512))
