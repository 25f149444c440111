"""`mrc plan`: sizes a multi-plane Clos network."""

from mrc._tools.plan.cli import configure, run

__all__ = ["configure", "run"]
