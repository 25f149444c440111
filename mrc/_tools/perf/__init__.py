"""`mrc-perf`: goodput, round trips, collectives and the demo."""

from mrc._tools.perf.cli import main

__all__ = ["main"]
