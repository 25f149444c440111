"""What `mrc-perf` needs of the collectives. It is apart because it loads numpy, which is slow."""

from mrc._collectives import VARIABLES, Handle, Launch

__all__ = ["VARIABLES", "Handle", "Launch"]
