"""Skips, with their reasons, for tests that need more than pip installs."""

import os
import shutil
from pathlib import Path

import pytest


def need_tools(*names):
    missing = [name for name in names if shutil.which(name) is None]
    if missing:
        pytest.skip(f"needs {', '.join(missing)} on PATH")


def need_root():
    # Once a lab has been built, any user is root in a user namespace that maps only that user.
    if os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("needs root")
