"""The `mrc-perf` command."""

from mrc.perf._cli import main

__all__ = ["main"]
