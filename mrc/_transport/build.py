"""Describes the C extensions: the binding of the library, and the simulator with its own engine."""

import re
from pathlib import Path

from cffi import FFI
from setuptools import Extension

CSRC = Path("csrc")  # setuptools runs this from the top of the tree, and wants relative paths
HEADER = CSRC / "include" / "mrc" / "transport.h"
GROUP_HEADER = HEADER.with_name("group.h")
INCLUDE_DIRS = [str(CSRC), str(CSRC / "include")]
# Hidden, so that the library exports only its header, and the simulator's engine never binds to it.
FLAGS = ["-std=gnu11", "-O2", "-fvisibility=hidden", "-D_GNU_SOURCE"]
PROTOCOL = ("util", "crypto", "wire", "cc", "path", "qp", "ops", "engine", "coll")


def sources(*layers: str) -> list[str]:
    return [str(path) for layer in layers for path in sorted((CSRC / layer).glob("*.c"))]


def _declarations(header: Path) -> str:
    return re.sub(r"(?ms)^#ifdef __cplusplus.*?^#endif|^#.*?$", "", header.read_text())


def binding() -> FFI:
    """It sees nothing but the public headers."""
    ffi = FFI()
    ffi.cdef(_declarations(HEADER) + _declarations(GROUP_HEADER))
    ffi.set_source(
        "mrc._transport._core",
        "#include <mrc/group.h>",
        include_dirs=[str(HEADER.parents[1])],
        depends=[str(HEADER), str(GROUP_HEADER)],
        libraries=["mrc-transport"],
        runtime_library_dirs=["$ORIGIN/../lib"],
    )
    return ffi


def calls() -> Extension:
    """The calls that are too frequent for cffi. It too sees nothing but the public header."""
    return Extension(
        "mrc._transport._calls",
        sources("python"),
        include_dirs=[str(HEADER.parents[1])],
        depends=[str(HEADER), str(CSRC / "python" / "calls.h")],
        libraries=["mrc-transport"],
        runtime_library_dirs=["$ORIGIN/../lib"],
        extra_compile_args=FLAGS,
        py_limited_api=True,
    )


def simulator() -> FFI:
    ffi = FFI()
    public = _declarations(HEADER) + _declarations(GROUP_HEADER)
    ffi.cdef(re.sub(r"(?m)^\w[^;{(]*\bmrc_\w+\([^;]*;", "", public))  # their types alone
    ffi.cdef(_declarations(CSRC / "config.h") + _declarations(CSRC / "sim" / "sim.h"))
    ffi.cdef(_declarations(CSRC / "coll" / "sim" / "job.h"))
    ffi.set_source(
        "mrc._tools.sim._core",
        '#include "coll/sim/job.h"',
        sources=sources("sim", "coll/sim"),
        depends=[str(path) for path in CSRC.rglob("*.[ch]")],
        include_dirs=INCLUDE_DIRS,
        libraries=["m"],
        extra_compile_args=FLAGS,
    )
    return ffi
