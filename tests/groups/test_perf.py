"""`mrc-perf all_reduce` and its siblings."""

import json

import pytest

from mrc._collectives import plans
from mrc._tools.perf._collectives import NAMES
from mrc.perf import main
from tests.groups.ranks import on_all, processes, python

BRIEF = ["-n", "1", "-w", "0"]


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)


def report(capfd, *words):
    status = main([*words, "-J"])
    return status, json.loads(capfd.readouterr().out)


@pytest.mark.parametrize("name", NAMES)
def test_each_collective_checks_its_results(capfd, name):
    status, data = report(capfd, name, "--ranks", "3", "-b", "12", "-e", "1M", "-f", "200", "-r", "1", *BRIEF)
    assert (status, data["schema_version"], data["end"]["wrong"]) == (0, 1, 0)
    assert [row["size"] for row in data["results"]] == [12, 2400, 480_000]
    row = data["results"][-1]
    assert row["count"] == (120_000 if name in ("all_reduce", "broadcast", "reduce") else 40_000)
    factor = {"all_reduce": 4 / 3, "broadcast": 1, "reduce": 1}.get(name, 2 / 3)
    for place in row["out_of_place"], row["in_place"]:
        assert place["algbw"] == pytest.approx(480 / place["time_us"])
        assert place["busbw"] == pytest.approx(factor * place["algbw"])


def test_every_type_and_operation(capfd):
    status, data = report(capfd, "all_reduce", "--ranks", "3", "-e", "8K", "-d", "all", "-o", "all", *BRIEF)
    assert (status, data["end"]["wrong"]) == (0, 0)
    assert len({(row["type"], row["redop"]) for row in data["results"]}) == 45


def test_wrong_results_fail_the_run(capfd, monkeypatch):
    part = plans._part
    monkeypatch.setattr(
        plans,
        "_part",
        lambda buffer: part(buffer._replace(data=buffer.data[:-4] if buffer.length > 64 else buffer.data)),
    )
    status, data = report(capfd, "all_reduce", "-e", "1K", *BRIEF)
    assert (status, data["error"]) == (1, "4 elements were wrong")


def test_under_a_launcher_rank_0_prints_the_table():
    with processes(2) as ranks:
        first, second = on_all(
            ranks, python, "-m", "mrc.perf", "all_reduce", "-b", "8", "-e", "32", "-f", "2"
        )
    assert second == (0, "", "")
    status, output, _ = first
    rows = [line.split() for line in output.splitlines() if not line.startswith("#")]
    assert [row[:5] for row in rows] == [[f"{4 * n}", f"{n}", "float", "sum", "-1"] for n in (2, 4, 8)]
    assert all(len(row) == 13 and row[8] == row[12] == "0" for row in rows)
    assert status == 0 and "# Out of bounds values : 0 OK" in output


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-b 2M -e 1M", "more than --maxbytes"),
        ("-b lots", "not a size"),
        ("-b 8 -e 1G -i 0", "more than 10000 sizes"),
        ("-n 0", "at least 1"),
        ("-r 2", "last rank is 1"),
        ("-g 8", "invalid choice"),
        ("--ranks 1000", "at most 64"),
    ],
)
def test_bad_usage(capfd, words, cause):
    status, data = report(capfd, "broadcast", *words.split())
    assert status == 2 and cause in data["error"]


def test_a_launcher_that_sets_too_little(capfd, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    status, data = report(capfd, "all_reduce")
    assert status == 2 and "WORLD_SIZE, MASTER_ADDR, MASTER_PORT not set" in data["error"]
