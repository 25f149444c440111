"""`mrc cp`: copies files between hosts, with the far end started by a remote shell."""

from mrc._tools.cp.cli import configure, run

__all__ = ["configure", "run"]
