"""Skips, with their reasons, for tests that need more than pip installs."""

import os
import shutil

import pytest


def need_tools(*names):
    missing = [name for name in names if shutil.which(name) is None]
    if missing:
        pytest.skip(f"needs {', '.join(missing)} on PATH")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")
