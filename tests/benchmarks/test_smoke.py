"""Short real runs. They check that figures come out, and never what the figures are."""

import json
import subprocess
import sys

import pytest

from benchmarks.runner import DOCS
from tests.needs import need_root, need_tools

LOSES_DATA = """
from benchmarks import runner, tcp
receive = tcp._receive_parts
tcp._receive_parts = lambda stream, parts: receive(stream, parts[1:])
raise SystemExit(runner.main(["clean", "-c", "tcp-bbr", "-r1", "-t0.1"]))
"""


def python(*words):
    need_root()
    return subprocess.run(
        [sys.executable, *words], cwd=DOCS.parent, capture_output=True, text=True, timeout=100
    )


@pytest.mark.parametrize(
    ("case", "contenders", "key"),
    [
        ("loss-1", "mrc,mptcp,tcp-striped", "share"),
        ("bulk-1500", "mrc,c-tcp-cubic,c-tls,udp-loop", "rate"),
        ("one-host", "mrc,c-tcp-bbr", "rate"),
        ("latency", "tcp-cubic,c-tcp-cubic", "probe-after"),
        ("echo", "mrc,tcp-streams", "echoes"),
    ],
)
def test_each_contender_gives_a_figure(case, contenders, key):
    need_tools("cc", "ip")
    done = python("-m", "benchmarks", case, "-c", contenders, "-r1", "-t0.1", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = json.loads(done.stdout)["cases"][case]["outcomes"]
    assert list(outcomes) == contenders.split(",")
    assert all(outcome.get("values", {}).get(key, [0])[0] > 0 for outcome in outcomes.values()), outcomes


def test_misplaced_data_fails_the_run():
    done = python("-c", LOSES_DATA)
    assert done.returncode == 1 and "completed messages hold wrong data" in done.stdout
