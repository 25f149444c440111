"""`mrc map`: probes every path, and locates the bad link."""

from mrc._tools.map.cli import configure, run

__all__ = ["configure", "run"]
