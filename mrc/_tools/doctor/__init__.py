"""`mrc doctor`: what the surveys and probes of two hosts mean, and how to fix it."""

from mrc._tools.doctor.cli import configure, run

__all__ = ["configure", "run"]
