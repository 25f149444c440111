"""Builds C programs as the manual says to: against the installed header and library alone."""

import contextlib
import subprocess
import sys
from pathlib import Path

from tests.needs import need_tools

TOP = Path(__file__).parents[2]
BUILD = """eval "$("$0" -m mrc.cli env c)"; "$@" $(pkg-config --cflags --libs mrc-transport)"""


def build(source, folder, *flags, compiler="cc"):
    need_tools(compiler, "pkg-config")
    program = folder / source.stem
    command = [compiler, "-Wall", "-Wextra", "-Werror", *flags, source, "-o", program]
    subprocess.run(["sh", "-ec", BUILD, sys.executable, *command], check=True)
    return program


@contextlib.contextmanager
def serving(*command):
    """The process, and the address that it prints first."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()
