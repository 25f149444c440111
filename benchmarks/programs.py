"""Builds the benchmarks' C programs and libraries."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.case import Unavailable

HERE = Path(__file__).resolve().parent
CSRC, _BUILD = HERE.parent / "csrc", HERE.parent / "build" / "benchmarks"


def build(name: str, inputs: Sequence[Path], flags: Sequence[str]) -> Path:
    """Compiles it unless it is newer than its inputs, which are sources and headers."""
    program = _BUILD / name
    if program.exists() and all(path.stat().st_mtime < program.stat().st_mtime for path in inputs):
        return program
    _BUILD.mkdir(parents=True, exist_ok=True)
    sources = [str(path) for path in inputs if path.suffix == ".c"]
    includes = [f"-I{CSRC}", f"-I{CSRC}/include"]
    command = ["cc", "-std=gnu11", "-O2", "-D_GNU_SOURCE", *includes, *sources, *flags, f"-o{program}"]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable("cc is not on PATH") from None
    except subprocess.CalledProcessError as error:
        reason = next((line for line in error.stderr.splitlines() if "error" in line), error.stderr)
        raise Unavailable(f"cc cannot build {inputs[0].name}: {reason.replace(f'{HERE}/', '')}") from None
    return program
