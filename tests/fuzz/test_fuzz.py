"""A short seeded run of each fuzzer. docs/security.md says how to make a long one."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.fuzz.catalog import IN_C, IN_PYTHON
from tests.fuzz.programs import FUZZER_OPTIONS, build, run, sow
from tests.fuzz.trials import try_seeds


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("name", IN_C)
def test_no_input_breaks_an_invariant(folder, tmp_path, name):
    if name == "fabric" and subprocess.run(["sh", "-c", "pkg-config --exists libfabric"]).returncode:
        pytest.skip("needs libfabric's headers")
    runs, goals = IN_C[name]
    build(Path(__file__).parent, folder, folder / name)
    sow(tmp_path)
    options = ["-seed=1", f"-runs={runs}", "-max_len=512", "-print_coverage=1", f"-artifact_prefix={folder}/"]
    log = run(folder / name, *FUZZER_OPTIONS, *options, tmp_path).stderr
    assert goals - set(re.findall(r"^COVERED_FUNC: hits: \d+ edges: \S+ (\w+)", log, re.MULTILINE)) == set()


@pytest.mark.parametrize("fuzzer", IN_PYTHON, ids=lambda fuzzer: fuzzer.__name__)
def test_bad_input_gets_an_error_that_callers_expect(fuzzer):
    runs, goals = IN_PYTHON[fuzzer]
    assert goals - try_seeds(fuzzer, range(runs)).keys() == set()
