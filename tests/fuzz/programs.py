"""Builds and runs the C programs that need clang's sanitizers."""

import subprocess

from tests.needs import need_tools


def build(source, folder, *settings):
    need_tools("make", "clang")
    subprocess.run(["make", "-s", "-j2", "-C", source, f"OUT={folder}", *settings], check=True)
    return folder


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr[-8000:]
    return result
