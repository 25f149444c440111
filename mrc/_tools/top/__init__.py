"""`mrc top`: watches the connections, planes and paths of a running process."""

from mrc._tools.top.cli import configure, run

__all__ = ["configure", "run"]
