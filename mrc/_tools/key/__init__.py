"""`mrc key`: shows, exports and imports the key that endpoints admit each other by."""

from mrc._tools.key.cli import configure, run

__all__ = ["configure", "run"]
