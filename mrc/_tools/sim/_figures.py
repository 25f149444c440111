"""What a scenario reports, and the measures that many share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from mrc._tools.sim._run import Result
from mrc._tools.sim._traffic import ENDLESS, Flow

MIB = 1 << 20


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str  # "share", "seconds" or "number"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


@dataclass(frozen=True)
class Outcome:
    result: Result
    measured: list[Figure]
    evidence: Sequence[str] = field(default=())  # the network's counters that prove the fault happened

    @property
    def figures(self) -> list[Figure]:
        return [
            *self.measured,
            *(Figure(f"packets: {name}", self.result.counters[name], "number", 1) for name in self.evidence),
            Figure("connections lost", len(self.result.close_reasons), "number", at_most=0),
        ]


def averaged(scenario: Callable[[int], Outcome], runs: int) -> Callable[[int], Outcome]:
    """For figures that luck decides in any one run."""

    def run_all(seed: int) -> Outcome:
        outcomes = [scenario(seed * runs + run) for run in range(runs)]
        means = [
            replace(alike[0], label=f"{alike[0].label}, mean of {runs}", value=fmean(f.value for f in alike))
            for alike in zip(*(outcome.measured for outcome in outcomes), strict=True)
        ]
        # Prefers one that lost a connection, so that this shows.
        return replace(max(outcomes, key=lambda outcome: len(outcome.result.close_reasons)), measured=means)

    return run_all


def stream(source: int = 0, target: int = 1, depth: int = 16, start: float = 0) -> Flow:
    return Flow(source, target, MIB, ENDLESS, depth, start=start)


def goodput(label: str, result: Result, span: tuple[float, float], capacity: float, target: float) -> Figure:
    return Figure(label, float(result.goodputs(*span).sum()) / capacity, "share", target)


def resends(result: Result, limit: float) -> Figure:
    return Figure("packets resent", result.resent, "share", at_most=limit)
