"""Describes the C extensions: the engine over UDP sockets, and the engine in the simulator."""

import re
from pathlib import Path

from cffi import FFI

_CSRC = Path("csrc")  # setuptools runs this from the top of the tree, and wants relative paths


def describe(module: str, header: str, driver: str) -> FFI:
    """An extension of the protocol and one layer that drives it, with `header` as its interface."""
    layers = [_CSRC / layer for layer in ("core", "message", "engine", driver)]
    headers = [_CSRC / "records.h", _CSRC / header]
    ffi = FFI()
    for path in headers:
        ffi.cdef(re.sub(r"(?m)^#.*$", "", path.read_text()))
    ffi.set_source(
        module,
        f'#include "{header}"',
        sources=[str(path) for layer in layers for path in sorted(layer.glob("*.c"))],
        depends=[*map(str, headers), *(str(path) for layer in layers for path in sorted(layer.glob("*.h")))],
        include_dirs=[str(_CSRC)],
        define_macros=[("_GNU_SOURCE", "1")],
        libraries=["m", "pthread"],
        # Hidden, so that one extension's copy of the engine never binds to the other's.
        extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden"],
    )
    return ffi


def sockets() -> FFI:
    return describe("mrc._core", "api.h", "io")


def simulator() -> FFI:
    return describe("mrc._tools.sim._core", "sim/sim.h", "sim")
