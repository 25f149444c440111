"""Describes the extension `mrc.sim._core`: the engine, without sockets, inside the simulated network."""

import re
from pathlib import Path

from cffi import FFI

_CSRC = Path("csrc")  # setuptools runs this from the top of the tree, and wants relative paths


def _files(pattern: str) -> list[str]:
    layers = ("core", "message", "engine", "sim")
    return [str(path) for layer in layers for path in sorted((_CSRC / layer).glob(pattern))]


builder = FFI()
for _header in ("records.h", "sim/sim.h"):
    builder.cdef(re.sub(r"(?m)^#.*$", "", (_CSRC / _header).read_text()))
builder.set_source(
    "mrc.sim._core",
    '#include "sim/sim.h"',
    sources=_files("*.c"),
    depends=[str(_CSRC / "records.h"), *_files("*.h")],
    include_dirs=[str(_CSRC)],
    libraries=["m"],
    # Hidden, so that this copy of the engine never binds to the one in mrc._core.
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden"],
)
