"""`mrc lab`: the shell's way into `mrc.lab`."""

from mrc._tools.lab.cli import configure, run

__all__ = ["configure", "run"]
