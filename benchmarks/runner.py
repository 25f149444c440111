"""The command: chooses cases, runs them, prints their figures and records them."""

import argparse
import fnmatch
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import catalog, page, results
from benchmarks.case import Case, RunFailed, Sample, Unavailable
from benchmarks.results import Outcome, Result
from benchmarks.verdicts import remarks, rows
from mrc._tools.command import FAILED, Parser, UsageError, run_command
from mrc.lab import LabUnavailable, isolate

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGE, FOLDER, STORE = "performance.md", "performance", "performance/results.json"
TARGETS = "../benchmarks/targets.md"
RUNS = 3


def _parser() -> Parser:
    parser = Parser(
        prog="python -m benchmarks",
        description="Measure mrc beside its peers. With no arguments: run everything and rewrite the docs.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="cases or sections to run; patterns such as 'loss-*' work")
    add("-r", "--runs", type=int, help=f"runs to take the median of (default: {RUNS})")
    add("-t", "--seconds", type=float, help="time to measure in each run (default: the case's own)")
    add("-c", "--contenders", metavar="LIST", help="only these, such as mrc or 'mrc*,tcp-cubic'")
    add("-w", "--write", action="store_true", help="replace these cases' results, and remake the page")
    add("-l", "--list", action="store_true", help="list the cases and run nothing")
    add("--render", action="store_true", help="remake the page from the recorded results and run nothing")
    add("--docs", type=Path, default=DOCS, metavar="FOLDER", help=f"where {PAGE} is (default: docs)")
    add("-J", "--json", action="store_true", help="print the results as JSON")
    parser.set_defaults(run=_run)
    return parser


def _matching(pattern: str, names: Sequence[str], kind: str) -> list[str]:
    if found := fnmatch.filter(names, pattern):
        return found
    raise UsageError(f"no {kind} matches {pattern!r}; there are: {', '.join(dict.fromkeys(names))}")


def _choose(patterns: Sequence[str], contenders: str | None) -> list[tuple[Case, list[str]]]:
    known = [case.name for case in catalog.CASES] + [case.section for case in catalog.CASES]
    wanted = {name for pattern in patterns or ["*"] for name in _matching(pattern, known, "case")}
    cases = [case for case in catalog.CASES if {case.name, case.section} & wanted]
    known = [name for case in cases for name in case.contenders]
    wanted = {name for each in (contenders or "*").split(",") for name in _matching(each, known, "contender")}
    return [(case, names) for case in cases if (names := [n for n in case.contenders if n in wanted])]


def run_case(case: Case, contenders: Sequence[str], runs: int, seconds: float) -> Result:
    """The contenders take turns, so that a slow spell of the machine hits them alike."""
    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
    stopped: dict[str, Outcome] = {}
    for name in list(contenders) * runs:
        try:
            if name not in stopped:
                samples[name].append(case.measure(name, seconds))
        except (Unavailable, LabUnavailable) as error:
            stopped[name] = Outcome(unavailable=" ".join(str(error).split()))
        except RunFailed as error:
            stopped[name] = Outcome(failure=" ".join(str(error).split()))
    outcomes = {name: stopped.get(name) or results.summarise(samples[name]) for name in contenders}
    return results.new_result(runs, seconds, outcomes)


def _print(case: Case, result: Result, elapsed: float) -> None:
    print(f"{case.name}: {case.title} [{elapsed:.1f} s]")
    for row in rows(case, result):
        mark = {True: "met", False: "MISSED", None: "target"}[row.met]
        own = f"{case.contenders[0]} {row.value}" if row.value else ""
        parts = own, row.beside, f"{mark} {row.target}" if row.target else ""
        print(f"  {row.label:<44} {' | '.join(filter(None, parts))}")
    print("".join(f"  {remark}\n" for remark in remarks(result)), end="", flush=True)


def _record(docs: Path, fresh: Mapping[str, Result]) -> dict[str, Result]:
    known = {**results.load(docs / STORE), **fresh}
    kept = {case.name: known[case.name] for case in catalog.CASES if case.name in known}
    text = page.fill((docs / PAGE).read_text(), catalog.CASES, kept)
    for path in STORE, TARGETS:
        (docs / path).parent.mkdir(exist_ok=True)
    results.replace_file(docs / TARGETS, page.targets(catalog.CASES, kept))
    results.replace_file(docs / STORE, results.dumps(kept))
    results.replace_file(docs / PAGE, text)
    return kept


def _draw(docs: Path) -> None:
    from benchmarks import plots  # matplotlib takes longer to import than a short run to finish.

    plots.draw_all(results.load(docs / STORE), docs / FOLDER)


def _check(arguments: argparse.Namespace) -> None:
    if arguments.runs is not None and arguments.runs < 1:
        raise UsageError(f"--runs must be at least 1, not {arguments.runs}")
    if arguments.seconds is not None and not (math.isfinite(arguments.seconds) and arguments.seconds >= 0.1):
        raise UsageError(f"--seconds must be at least 0.1, not {arguments.seconds}")
    if arguments.write and arguments.contenders:
        raise UsageError("--write records whole cases, with their peers from the same run: drop --contenders")


def _run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    chosen = _choose(arguments.names, arguments.contenders)
    if arguments.list:
        for case, names in chosen:
            print(f"{case.name:<20}{case.section:<14}{case.title} ({', '.join(names)})")
        return 0
    whole = not (arguments.names or arguments.contenders or arguments.runs or arguments.seconds)
    write = arguments.write or arguments.render or whole
    if write:
        _record(arguments.docs, {})  # Finds a damaged page or store before the run rather than after it.
    fresh: dict[str, Result] = {}
    for case, names in [] if arguments.render else chosen:
        isolate()
        began = time.monotonic()
        fresh[case.name] = run_case(case, names, arguments.runs or RUNS, arguments.seconds or case.seconds)
        if not arguments.json:
            _print(case, fresh[case.name], time.monotonic() - began)
        if write:
            _record(arguments.docs, fresh)
    if write:
        _draw(arguments.docs)
    if arguments.json:
        print(results.dumps(fresh), end="")
    return FAILED if any(each.failure for one in fresh.values() for each in one.outcomes.values()) else 0


def main(words: Sequence[str]) -> int:
    return run_command(_parser(), words)
