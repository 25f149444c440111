"""Fills the marked parts of docs/performance.md from the results, and lists them against their targets."""

import re
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.case import Case
from benchmarks.results import Result
from benchmarks.verdicts import remarks, rows
from mrc._tools.command import UsageError

_MARKED = re.compile(r"(<!-- begin (\S+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)
Measured = Sequence[tuple[Case, Result]]


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(measured: Measured) -> list[str]:
    subject = measured[0][0].contenders[0]
    lines = [f"| Case | Figure | {subject} | Beside it |", "|---|---|---|---|"]
    for case, result in measured:
        heading = f"`{case.name}`: {case.title}"
        for row in rows(case, result):
            lines.append(f"| {heading} | {row.label} | {row.value} | {row.beside} |")
            heading = ""
    notes = [f"- In `{case.name}`, {remark}" for case, result in measured for remark in remarks(result)]
    return [*lines, "", *notes] if notes else lines


def _machines(measured: Measured) -> list[str]:
    groups: dict[str, list[str]] = {}
    for case, result in measured:
        runs = f"medians of {result.runs} runs" if result.runs > 1 else "one run"
        groups.setdefault(f"{result.machine}; {runs}; {result.date}", []).append(case.name)
    if len(groups) == 1:
        return [f"Measured on {next(iter(groups))}."]
    return [f"- {setting}: {_names(names)}" for setting, names in groups.items()]


def _summary(cases: Sequence[Case], measured: Measured) -> list[str]:
    lines = ["| Case | Figure | Ahead of mrc |", "|---|---|---|"]
    for case, result in measured:
        lost = [row for row in rows(case, result) if row.winners]
        lines += [f"| `{case.name}` | {row.label} | {', '.join(row.winners)} |" for row in lost]
    if absent := [case.name for case in cases if all(case is not each for each, _ in measured)]:
        lines += ["", f"Not measured: {_names(absent)}."]
    return lines


def targets(cases: Sequence[Case], results: Mapping[str, Result]) -> str:
    """The text of benchmarks/targets.md, with the misses first."""
    measured = [(case, results[case.name]) for case in cases if case.name in results]
    judged = [(case, row) for case, result in measured for row in rows(case, result) if row.met is not None]
    lines = [
        "# Targets",
        "",
        "`python -m benchmarks` writes this from the results behind [the figures](../docs/performance.md).",
        f"{sum(bool(row.met) for _, row in judged)} of {len(judged)} are met.",
    ]
    for heading, met in ("Missed", False), ("Met", True):
        lines += ["", f"## {heading}", "", "| Case | Figure | Target |", "|---|---|---|"]
        lines += [f"| `{case.name}` | {row.label} | {row.target} |" for case, row in judged if row.met is met]
    return "\n".join([*lines, ""])


def fill(text: str, cases: Sequence[Case], results: Mapping[str, Result]) -> str:
    """The page, with what stands between each pair of markers made afresh."""
    measured = [(case, results[case.name]) for case in cases if case.name in results]
    parts = {"machine": _machines(measured), "summary": _summary(cases, measured)}
    for section in {case.section for case in cases}:
        members = [(case, result) for case, result in measured if case.section == section]
        parts[section] = _table(members) if members else ["Not measured."]
    if unmarked := parts.keys() - {match[2] for match in _MARKED.finditer(text)}:
        name = min(unmarked)
        raise UsageError(f"the page lacks the markers <!-- begin {name} --> and <!-- end {name} -->")
    return _MARKED.sub(
        lambda match: match[1] + "\n".join(["", *parts.get(match[2], ["Not measured."]), "", match[3]]), text
    )
