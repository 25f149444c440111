"""What runs have measured, and the file that keeps it."""

import dataclasses
import datetime
import json
import os
import platform
import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.case import Curve, Sample
from mrc._tools.command import UsageError

VERSION = 1


@dataclass
class Outcome:
    """One contender in one case: each figure's value in every run, or why there are none."""

    values: dict[str, list[float]] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    unavailable: str = ""
    failure: str = ""

    def median(self, key: str) -> float | None:
        return statistics.median(self.values[key]) if key in self.values else None


@dataclass
class Result:
    """One case."""

    date: str
    machine: str
    runs: int
    seconds: float
    outcomes: dict[str, Outcome]

    def median(self, contender: str, key: str) -> float | None:
        return self.outcomes[contender].median(key) if contender in self.outcomes else None


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def summarise(samples: list[Sample]) -> Outcome:
    """Keep every run's numbers, and of a curve the median at each point."""
    outcome = Outcome()
    curves: dict[str, list[Curve]] = {}
    for sample in samples:
        for name, value in sample.items():
            if isinstance(value, list):
                curves.setdefault(name, []).append(value)
            else:
                outcome.values.setdefault(name, []).append(_rounded(value))
    for name, runs in curves.items():
        outcome.curves[name] = [
            (round(points[0][0], 3), _rounded(statistics.median(y for _, y in points)))
            for points in zip(*runs, strict=True)
        ]
    return outcome


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    kernel = platform.release().split("-")[0]
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, Linux {kernel}, Python {platform.python_version()}"


def new_result(runs: int, seconds: float, outcomes: dict[str, Outcome]) -> Result:
    return Result(datetime.date.today().isoformat(), describe_machine(), runs, seconds, outcomes)


def load(path: Path) -> dict[str, Result]:
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_text())
        if stored["version"] != VERSION:
            raise ValueError(f"its version is {stored['version']!r}, not {VERSION}")
        results = {}
        for name, case in stored["cases"].items():
            outcomes = {contender: Outcome(**each) for contender, each in case.pop("outcomes").items()}
            results[name] = Result(**case, outcomes=outcomes)
        return results
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"cannot read the results in {path}: {error}") from error


def dumps(results: Mapping[str, Result]) -> str:
    """JSON with a line for each case, so that rerunning one changes one line."""
    lines = []
    for name, result in results.items():
        fields = dataclasses.asdict(result, dict_factory=lambda pairs: {k: v for k, v in pairs if v})
        lines.append(f"{json.dumps(name)}: {json.dumps(fields, separators=(',', ':'))}")
    return f'{{"version": {VERSION}, "cases": {{\n' + ",\n".join(lines) + "\n}}\n"


def replace_file(path: Path, text: str) -> None:
    """An interrupted write leaves the old file whole."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text)
    draft.replace(path)
