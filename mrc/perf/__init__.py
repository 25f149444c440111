"""The `mrc-perf` command."""

from mrc._tools.perf import main

__all__ = ["main"]
