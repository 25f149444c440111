"""Builds the C extensions; everything else is in pyproject.toml."""

from setuptools import setup

setup(cffi_modules=["mrc/_build.py:sockets", "mrc/_build.py:simulator"])
