"""Builds the C programs beside this file."""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pthread"]
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def build(folder, name, patterns, flags, compiler="cc"):
    sources = [HERE / f"{name}.c", *(path for pattern in patterns for path in CSRC.glob(pattern))]
    includes = [f"-I{CSRC}", f"-I{CSRC}/include"]
    subprocess.run([compiler, *FLAGS, *includes, *sources, *flags, "-o", folder / name], check=True)
    return folder / name
