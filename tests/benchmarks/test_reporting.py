"""The runner, its verdicts and the page, on cases whose figures are made up."""

import json

import numpy as np
import pytest

from benchmarks import catalog, page, plots, results, runner
from benchmarks.case import RATE, TIME, Case, Figure, RunFailed, Target, Unavailable
from benchmarks.placement import by_placement, placed
from benchmarks.traffic import Log
from benchmarks.verdicts import rows

PAGE = "".join(
    f"Prose.\n<!-- begin {name} -->\n<!-- end {name} -->\n" for name in ("machine", "summary", "all")
)


def scripted(name, figure, script):
    """`script` gives each contender's value in successive runs, or the exception that it raises."""
    left = {contender: iter(values) for contender, values in script.items()}

    def measure(contender, seconds):
        value = next(left[contender])
        if isinstance(value, Exception):
            raise value
        return {figure.key: value}

    return Case(name, "made up", "all", measure, tuple(script), (figure,))


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


@pytest.fixture
def run(docs, monkeypatch):
    (docs / runner.PAGE).write_text(PAGE)
    monkeypatch.setattr(runner, "isolate", lambda: None)
    monkeypatch.setattr(runner, "_draw", lambda docs: None)

    def run(cases, *words):
        monkeypatch.setattr(catalog, "CASES", cases)
        return runner.main([*words, "--docs", str(docs)])

    return run


@pytest.mark.parametrize(
    ("unit", "targets", "own", "met", "winners"),
    [
        (RATE, [Target(0.7, of=("a", "b"))], 71, True, ("b",)),
        (RATE, [Target(0.7, of=("a", "b"))], 69, False, ("b",)),
        (RATE, [Target(200), Target(1, of=("a",))], 99, True, ()),
        (RATE, [Target(200), Target(1, of=("b",))], 99, False, ()),
        (RATE, [Target(1, of=("absent",))], 500, None, ()),
        (TIME, [Target(0.1, of=("a", "b"))], 4, True, ()),
        (TIME, [Target(0.1, of=("a", "b"))], 6, False, ()),
        (TIME, [], 60, None, ("a",)),
    ],
)
def test_a_median_is_judged_against_the_best_peer(unit, targets, own, met, winners):
    script = {"mrc": [1000, own, 1], "a": [50] * 3, "b": [100] * 3}
    case = scripted("one", Figure("x", "X", unit, *targets), script)
    [row] = rows(case, runner.run_case(case, case.contenders, 3, 1))
    assert (row.value, row.met, row.winners) == (unit.show(own), met, winners)


def test_write_replaces_only_the_cases_that_ran(run, docs):
    figure = Figure("x", "Rate", RATE, Target(2e9))
    cases = [scripted(name, figure, {"mrc": [3e9, 1e9], "tcp": [2e9, 2e9]}) for name in ("one", "two")]
    assert run(cases, "-r1", "--write") == 0
    assert run(cases, "two", "-r1", "--write") == 0
    stored = results.load(docs / runner.STORE)
    assert [stored[name].median("mrc", "x") for name in ("one", "two")] == [3e9, 1e9]
    text = (docs / runner.PAGE).read_text()
    assert "| `one`: made up | Rate | 3.00 Gb/s | tcp 2.00 Gb/s |\n" in text
    assert "| `two`: made up | Rate | 1.00 Gb/s | tcp 2.00 Gb/s |\n" in text
    assert "| `two` | Rate | tcp |\n" in text and "| `one` |" not in text
    missed, met = (docs / runner.TARGETS).read_text().split("## Met")
    assert "| `two` | Rate | ≥ 2.00 Gb/s |" in missed and "| `one` | Rate | ≥ 2.00 Gb/s |" in met
    assert "1 of 2" in missed and "`two`" not in met
    assert text.count("Prose.") == 3


def test_one_failed_run_misses_the_target_and_fails_the_command(run, capsys, docs):
    script = {"mrc": [9, RunFailed("wrong data")], "ucx": [Unavailable("not installed")]}
    assert run([scripted("one", Figure("x", "Rate", RATE, Target(1)), script)], "one") == 1
    output = capsys.readouterr().out
    assert (
        "MISSED" in output
        and "mrc failed: wrong data" in output
        and "ucx cannot run: not installed" in output
    )
    assert (docs / runner.PAGE).read_text() == PAGE


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["other"], "no case matches 'other'"),
        (["-c", "quic"], "no contender matches 'quic'"),
        (["-r", "0"], "--runs"),
        (["-t", "nan"], "--seconds"),
        (["-w", "-c", "mrc"], "whole cases"),
    ],
)
def test_bad_usage_names_its_cause(run, capsys, words, cause):
    assert run([scripted("one", Figure("x", "X", RATE), {"mrc": []})], "-J", *words) == 2
    assert cause in json.loads(capsys.readouterr().out)["error"]


def test_results_of_another_version_are_left_alone(run, capsys, docs):
    store = docs / runner.STORE
    store.parent.mkdir()
    store.write_text('{"version": 2}')
    assert run([scripted("one", Figure("x", "X", RATE), {"mrc": []})], "--write") == 2
    assert "version is 2" in capsys.readouterr().err and store.read_text() == '{"version": 2}'


def test_rates_and_pauses_are_read_off_the_completions():
    log = Log(size=125, start=10.0, completions=np.array([11.0, 12.0, 16.0, 17.0]))
    assert log.rate(10.5, 12) == 1000 and log.rate(12, 14) == 250
    assert log.overall_rate() == pytest.approx(4000 / 7)
    assert list(log.gaps(13)) == [4, 1]
    assert log.timeline(12, 10.5, 16.5, 2) == [(-0.5, 1000), (1.5, 0), (3.5, 500)]


def test_the_published_page_shows_the_recorded_results():
    text = (runner.DOCS / runner.PAGE).read_text()
    recorded = results.load(runner.DOCS / runner.STORE)
    assert page.fill(text, catalog.CASES, recorded) == text, "run python -m benchmarks --render"
    assert page.targets(catalog.CASES, recorded) == (runner.DOCS / runner.TARGETS).read_text()


def test_a_plot_shows_medians_and_repeats_exactly(tmp_path):
    samples = [{"x": x, "goodput": [(256.0, x * 1e9), (4096.0, x % 9 * 2e9)]} for x in (9, 1, 5)]
    outcome = results.summarise(samples)
    assert outcome.curves == {"goodput": [(256, 5e9), (4096, 2e9)]}
    drawings = []
    for _ in range(2):
        plots.draw_all({"sizes": results.new_result(3, 1, {"tcp-cubic": outcome})}, tmp_path)
        drawings.append({path.name: path.read_text() for path in tmp_path.iterdir()})
    assert drawings[0] == drawings[1] and list(drawings[0]) == ["sizes.svg"]
    assert ">tcp-cubic<" in drawings[0]["sizes.svg"] and ">4 KiB<" in drawings[0]["sizes.svg"]


@pytest.mark.parametrize(("further", "met"), [("a", True), ("b", False), ("absent", True)])
def test_further_targets_count_where_their_peers_ran(further, met):
    figure = Figure("x", "X", RATE, Target(10), also=(Target(2, of=(further,)),))
    case = scripted("one", figure, {"mrc": [100], "a": [50], "b": [51]})
    [row] = rows(case, runner.run_case(case, case.contenders, 1, 1))
    assert row.met is met and f"2x {further}" in row.target


def test_samples_are_compared_with_those_of_their_own_placement():
    near, far = 100e-9, 450e-9
    script = {
        "mrc": iter([(40, near, near), (22, far, far), (1, near, far)]),
        "tcp": iter([(20, far, far), (1, far, near), (50, near, near)]),
    }

    def measure(contender, seconds):
        rate, before, after = next(script[contender])
        return placed({"x": rate}, before, after)

    figures = by_placement(Figure("x", "X", RATE), [Target(0.9, of=("tcp",))], [Target(1, of=("tcp",))])
    case = Case("one", "made up", "all", measure, tuple(script), figures)
    _, when_near, when_far = rows(case, runner.run_case(case, case.contenders, 3, 1))
    assert (when_near.met, when_far.met) == (False, True)
    assert "is 0.80x" in when_near.target and "is 1.10x" in when_far.target
