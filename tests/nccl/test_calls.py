"""The plugin's calls one by one, under ASan and UBSan, with no NCCL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.nccl.programs import compile_with


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    program = compile_with(
        "nccl", tmp_path_factory.mktemp("nccl") / "calls", "-rdynamic", Path(__file__).with_name("calls.c")
    )

    def run(*words, **variables):
        environment = {**os.environ, "MRC_INTERFACES": "lo", "MRC_PYTHON": sys.executable, **variables}
        return subprocess.run([program, *words], env=environment, capture_output=True, text=True, timeout=30)

    return run


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("order", "a key of its own"),
        ("too_large", "a message of 9 bytes arrived where 8 were expected"),
        ("aborts", "aborted"),
        ("closed_sender", "closed"),
        ("abandoned", "aborted"),
        ("foreign_handle", "a peer uses another net"),
    ],
)
def test_scenario(calls, scenario, words):
    done = calls(scenario)
    assert (done.returncode, done.stderr) == (0, "")
    assert words in done.stdout


@pytest.mark.parametrize(
    "rules", ["LL128", "ll,ll128", "^LL", "^Simple", "Simple;allreduce:LL128", "LL;broadcast:^LL"]
)
def test_ll128_is_refused_however_it_is_allowed(calls, rules):
    done = calls(NCCL_PROTO=rules)
    assert done.returncode == 2 and "NCCL_PROTO allows LL128" in done.stdout


@pytest.mark.parametrize("rules", ["", "LL", "LL,Simple", "^LL128", "^LL,LL128;allreduce:Simple"])
def test_other_protocols_are_taken(calls, rules):
    assert calls(NCCL_PROTO=rules).returncode == 0


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"MRC_PEER_TIMEOUT": "soon"}, "MRC_PEER_TIMEOUT is"),
        ({"MRC_SECRET": ""}, "secret is empty"),
        ({"MRC_PROFILE": "/no/such; $(file).toml"}, "/no/such; $(file).toml"),
        ({"MRC_PROFILE": "a.toml", "MRC_PYTHON": ""}, "needs MRC_PYTHON"),
        ({"MRC_PROFILE": "a.toml", "MRC_PYTHON": "/no/python"}, "/no/python"),
    ],
)
def test_a_bad_variable_is_named(calls, variables, words):
    done = calls(**variables)
    assert done.returncode == 2 and words in done.stdout
