"""Builds the lab's C helpers on first use."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from mrc.lab._namespace import LabUnavailable


def compile_helper(source: str, compilers: list[str], flags: list[str], purpose: str) -> bytes:
    """What the first of `compilers` on PATH makes of a C file in this package."""
    compiler = next(filter(None, map(shutil.which, compilers)), None)
    if compiler is None:
        raise LabUnavailable(f"{purpose} need {' or '.join(compilers)} on PATH")
    with tempfile.TemporaryDirectory(prefix="mrc-lab-") as folder:
        output = Path(folder, "output")
        command = [compiler, "-std=gnu11", "-O2", *flags, str(Path(__file__).with_name(source))]
        result = subprocess.run([*command, "-o", output], capture_output=True, text=True)
        if result.returncode != 0:
            raise LabUnavailable(f"{purpose} need {source}, which {compiler} cannot build:\n{result.stderr}")
        return output.read_bytes()
