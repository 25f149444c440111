"""`mrc ctl`: sets up a host's planes from a file, and steers running processes."""

from mrc._tools.ctl.cli import configure, run

__all__ = ["configure", "run"]
