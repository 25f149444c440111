"""`mrc sim` as a user runs it."""

import json
import os
import pty
import subprocess
import sys

import pytest

from mrc._tools.sim import _cost, _paper, _scenarios
from mrc.cli import main


@pytest.fixture
def sim(capsys):
    def run(words, status=0):
        assert main(["sim", *words.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("pattern", "flows"), [("permutation", 9), ("incast", 8), ("all-reduce", 9), ("all-to-all", 72)]
)
def test_each_pattern_finishes_no_sooner_than_the_ideal(sim, pattern, flows):
    report = sim(f"{pattern} --hosts 9 --planes 2 --size 2M")
    assert (report["schema_version"], report["simulated"]) == (1, True)
    assert report["finished_flows"] == report["flows"] == flows
    times = report["completion_seconds"]
    assert times["p50"] <= times["p99"] <= times["max"]
    assert 1 <= report["slowdown"]["max"] == times["max"] / report["ideal_seconds"] < 2


def test_spraying_is_near_the_ideal_where_one_path_is_not(sim):
    common = "permutation --hosts 36 --planes 2 --size 4M"
    assert sim(f"{common} --routing source")["slowdown"]["max"] < 1.15
    assert sim(f"{common} --routing pinned")["slowdown"]["max"] > 1.5


def test_the_text_gives_times_against_the_ideal_and_no_bar_to_a_pipe(capsys):
    assert main(["sim", "permutation", "--hosts", "4", "--fault", "loss=1%"]) == 0
    output = capsys.readouterr()
    assert [line.split()[0] for line in output.out.splitlines() if "x ideal" in line] == ["p50", "p99", "max"]
    assert " lost" in output.out
    assert output.err == ""


def test_a_terminal_gets_a_progress_bar_beside_clean_json():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "mrc.cli", "sim", "incast", "--size", "64K", "--json"]
    try:
        output = subprocess.check_output(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
        assert b"100%" in os.read(screen, 65536)
    finally:
        os.close(screen)
        os.close(terminal)
    assert json.loads(output)["finished_flows"] == 7


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--fault silent,at=10us --limit 5ms", "4 flows had not finished at the --limit of 5 ms"),
        ("--fault silent,at=10us", "4 flows lost their connection (silent)"),
        ("--fault silent", "4 flows lost their connection (no answer)"),
    ],
)
def test_an_unfinished_run_fails_with_its_cause(sim, words, cause):
    report = sim(f"permutation --hosts 4 {words}", status=1)
    assert (report["error"], report["finished_flows"]) == (cause, 0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("all-to-all --hosts 60000", "of memory"),
        ("incast --hosts 5000 --paths 8", "connections on one host"),
        ("all-reduce --hosts 2048 --paths 8", "writes"),
        ("permutation --hosts 1", "hosts must be"),
        ("permutation --planes 17", "planes must be"),
        ("permutation --paths 4", "paths must be"),
        ("permutation --spines 0", "spines must be"),
        ("permutation --size 0", "size in bytes must be"),
        ("permutation --size big", "not a size"),
        ("permutation --queue 100", "queue in bytes must be"),
        ("permutation --fault fire", "starts with one of"),
        ("permutation --fault loss", "needs a value"),
        ("permutation --fault loss=2", "loss must be"),
        ("permutation --fault loss=nan", "loss must be"),
        ("permutation --fault silent,plane=8", "no plane 8"),
        ("permutation --fault silent,when=1", "not 'when'"),
        ("permutation --fault silent,every=1ms", "needs a 'for'"),
        ("permutation --fault down,spine=1", "happens to hosts"),
        ("permutation --plot run.txt", "must end in"),
        ("permutation --plot /no/such/folder/run.png", "cannot write"),
        ("scenario clean sunny", "'sunny' is none of"),
    ],
)
def test_an_impossible_run_is_refused_with_its_cause(sim, words, cause):
    assert cause in sim(words, status=2)["error"]


def test_a_thousand_hosts_are_admitted_in_4_gib_and_refused_in_little(sim, monkeypatch):
    monkeypatch.setattr(_cost, "available_memory", lambda: 4 << 30)
    assert sim("permutation --hosts 1024 --size 64K")["finished_flows"] == 1024
    monkeypatch.setattr(_cost, "available_memory", lambda: 64 << 20)
    assert "64.0 MiB is available" in sim("permutation --hosts 1024", status=2)["error"]


def test_a_missed_target_fails_the_command(capsys, monkeypatch):
    slow = lambda seed: _scenarios._steady(seed, target=0.94, resent=1, rate=50e6)  # noqa: E731
    monkeypatch.setitem(_scenarios.SCENARIOS, "clean", slow)
    assert main(["sim", "scenario", "clean", "-v"]) == 1
    output = capsys.readouterr()
    assert "at least 94.0%  MISSED" in output.out
    assert "plane 3: " in output.out
    assert "missed in clean" in output.err


@pytest.mark.parametrize("words", ["incast --size 256K", "scenario unequal", "paper links-down"])
def test_plots_say_that_they_are_simulated(sim, tmp_path, words):
    sim(f"{words} --plot {tmp_path}/plot.svg")
    assert "simulated" in (tmp_path / "plot.svg").read_text()


def test_the_papers_findings_hold(sim, monkeypatch):
    monkeypatch.setattr(_paper, "_RING_HOSTS", 9)
    monkeypatch.setattr(_paper, "_LARGE", 24 << 20)
    shares = {
        (experiment["name"], row["case"]): row["simulated"]
        for experiment in sim("paper")["experiments"]
        for row in experiment["rows"]
    }
    sprayed = shares["spraying", "1 sprayed, source routes"]
    assert sprayed > shares["spraying", "16 pinned"] > shares["spraying", "1 pinned"]
    assert shares["loss", "large, no loss"] > shares["loss", "large, 1% loss"] > 1 / 3
    assert shares["spine-reboot", "while it is down"] > 0.9
    assert 0.45 < shares["links-down", "4 of 8 links down"] < 0.51
    assert shares["incast", "the bystander"] > 0.9
