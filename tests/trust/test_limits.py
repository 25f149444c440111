"""Each limit is reached in a process whose address space is capped."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.trust import limits


@pytest.mark.parametrize("name", limits.SCENARIOS)
def test_past_a_limit_comes_back_pressure_or_a_clear_refusal(name):
    result = subprocess.run(
        [sys.executable, "-m", limits.__name__, name],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "MALLOC_ARENA_MAX": "1"},  # each arena reserves 64 MiB that it may never use
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (result.returncode, result.stdout) == (0, "ok\n"), result.stderr
