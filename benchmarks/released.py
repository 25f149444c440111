"""An earlier release of mrc as a contender, driven by the same code as today's."""

import functools
import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import writes
from benchmarks.case import Unavailable
from benchmarks.traffic import Channel, Flow

VARIABLE = "BENCHMARK_RELEASE"
_ASK = "import mrc, sys; print(sys.implementation.cache_tag, mrc.__file__)"


@functools.cache
def _package() -> Path:
    if not (environment := os.environ.get(VARIABLE)):
        raise Unavailable(f"{VARIABLE} names no virtual environment that has an earlier release")
    try:
        answer = subprocess.check_output([Path(environment, "bin/python"), "-Ic", _ASK], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unavailable(f"{VARIABLE} must name a virtual environment that has mrc: {error}") from None
    python, path = answer.strip().split(" ", 1)
    if python != sys.implementation.cache_tag:
        raise Unavailable(f"{VARIABLE} has {python}, and this is {sys.implementation.cache_tag}")
    if Path(path).with_name("lib").exists():
        raise Unavailable(f"the release in {VARIABLE} would bind to the C library that is already loaded")
    return Path(path)


def _become_release() -> None:
    """For a worker, which is a fork: from here on, mrc is the release."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "mrc"]:
        del sys.modules[name]
    spec = importlib.util.spec_from_file_location("mrc", _package())
    assert spec and spec.loader
    vars(writes)["mrc"] = sys.modules["mrc"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mrc"])


@dataclass(frozen=True)
class ReleasedWrites(writes.Writes):
    def prepare(self, flow: Flow) -> None:
        _package()

    def serve(self, flow: Flow, memory: memoryview) -> None:
        _become_release()
        super().serve(flow, memory)

    def connect(self, flow: Flow, memory: memoryview) -> Channel:
        _become_release()
        return super().connect(flow, memory)
