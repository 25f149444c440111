"""Sets each figure beside its peers and its target."""

from dataclasses import dataclass

from benchmarks.case import Case, Figure, Target
from benchmarks.results import Result

LEAD = 1.03
"""How far ahead a peer must be to win. Less is within the spread between runs."""


@dataclass(frozen=True)
class Row:
    """One figure as text. `met` is None without a target, or without the peer that the target refers to."""

    label: str
    value: str
    beside: str
    target: str
    met: bool | None
    winners: tuple[str, ...]


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(names) if len(names) == 2 else "the others"


def _judge(target: Target, figure: Figure, result: Result, value: float | None) -> tuple[str, bool | None]:
    more = figure.unit.more_is_better
    sign = "≥" if more else "≤"
    if not target.of:
        text, bound = f"{sign} {figure.unit.show(target.bound)}", target.bound
    else:
        peers = target.of[0] if len(target.of) == 1 else f"the best of {_listed(target.of)}"
        text = f"{sign} {target.bound:g}x {peers}"
        rivals = [each for name in target.of if (each := result.median(name, figure.key)) is not None]
        if not rivals:
            return text, None
        best = max(rivals) if more else min(rivals)
        bound = target.bound * best
        if value is not None and best > 0:
            text += f" (is {value / best:.2f}x)"
        if len(rivals) < len(target.of):
            return text, None
    return text, None if value is None else value >= bound if more else value <= bound


def _row(case: Case, figure: Figure, result: Result) -> Row:
    subject, show = case.contenders[0], figure.unit.show
    value = result.median(subject, figure.key)
    failed = subject in result.outcomes and bool(result.outcomes[subject].failure)
    others = {
        name: each for name in case.contenders[1:] if (each := result.median(name, figure.key)) is not None
    }
    judged = [_judge(each, figure, result, value) for each in (figure.target, figure.alternative) if each]
    verdicts = [False if failed else met for _, met in judged]
    met = True if any(verdicts) else None if not verdicts or None in verdicts else False
    further = [_judge(each, figure, result, value) for each in figure.also]
    winners = [
        name
        for name, each in others.items()
        if value is not None and subject.startswith("mrc") and not name.startswith("mrc")
        if (each > value * LEAD if figure.unit.more_is_better else each * LEAD < value)
    ]
    return Row(
        label=figure.label,
        value="failed" if failed else "" if value is None else show(value),
        beside=", ".join(f"{name} {show(each)}" for name, each in others.items()),
        target=", ".join([" or ".join(text for text, _ in judged), *(text for text, _ in further)]),
        met=False if any(each is False for _, each in further) else met,
        winners=tuple(winners),
    )


def rows(case: Case, result: Result) -> list[Row]:
    found = [_row(case, figure, result) for figure in case.figures]
    return [row for row in found if row.value or row.beside]


def remarks(result: Result) -> list[str]:
    """Why some contenders have no figures."""
    return [
        f"{name} failed: {each.failure}" if each.failure else f"{name} cannot run: {each.unavailable}"
        for name, each in result.outcomes.items()
        if each.failure or each.unavailable
    ]
