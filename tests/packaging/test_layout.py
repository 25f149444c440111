"""What the import contracts of pyproject.toml cannot see: which modules a program really loads."""

import json
import subprocess
import sys

import pytest


def loaded_by(program, *arguments):
    report = "import json, sys; print(json.dumps(list(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", f"{program}\n{report}", *arguments], timeout=60)
    return set(json.loads(output.splitlines()[-1]))


def test_the_library_loads_no_tool_even_with_a_profile(tmp_path):
    (tmp_path / "mrc.toml").write_text('version = 1\ncongestion.target_delay = "500us"')
    program = (
        "import sys, mrc; mrc.Endpoint(interfaces='lo', profile=sys.argv[1]).close(); mrc.aio, mrc.Group"
    )
    loaded = loaded_by(program, tmp_path / "mrc.toml")
    assert "mrc._profile" in loaded
    assert not loaded & {"mrc._tools", "mrc.cli", "mrc.perf", "mrc.lab", "pyroute2", "rich"}


@pytest.mark.parametrize("tool", ["ctl", "map", "perf"])
def test_a_tool_that_seldom_needs_pyroute2_starts_without_it(tool):
    assert "pyroute2" not in loaded_by(f"import mrc._tools.{tool}")


@pytest.mark.parametrize("tool", ["ctl", "doctor", "map", "plan", "top"])
def test_a_tool_that_moves_no_data_starts_without_numpy(tool):
    assert "numpy" not in loaded_by(f"import mrc._tools.{tool}")
