"""How a benchmark is declared. A module lists its cases in `CASES`, and `catalog.py` lists the modules.

    def measure(contender: str, seconds: float) -> Sample:
        with Lab.reference() as lab:
            ...
        return {"rate": bits_per_second}

    CASES = [
        Case(
            "all-reduce", "32 MiB all_reduce on the reference fabric", "collectives", measure,
            contenders=("mrc", "gloo"),
            figures=(Figure("rate", "Bus bandwidth", RATE, Target(3, of=("gloo",))),),
        )
    ]

The runner calls `measure` once for each contender in turn, repeats the round, and takes medians. It imports
every module on each run, so slow imports belong in the function that needs them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mrc._util.units import format_duration, format_rate, format_size

Curve = list[tuple[float, float]]
Sample = Mapping[str, float | Curve]
"""One run of one contender: a number for each figure that applies to it, and any curves for the plots."""


class Unavailable(Exception):
    """This machine cannot run the contender. The message is recorded in place of its figures."""


class RunFailed(Exception):
    """The contender ran and went wrong. Its targets count as missed."""


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    return format_duration(seconds).replace("us", "µs")


@dataclass(frozen=True)
class Unit:
    show: Callable[[float], str]
    more_is_better: bool


RATE = Unit(format_rate, True)  # bits per second
PER_SECOND = Unit(lambda value: f"{_digits(value)}/s", True)
SHARE = Unit(lambda value: f"{value:.1%}", True)  # 1.0 is 100%
INDEX = Unit(lambda value: f"{value:.3f}", True)
TIME = Unit(_duration, False)  # seconds
SIZE = Unit(format_size, False)  # bytes
WASTE = Unit(lambda value: f"{value:.2%}", False)  # a share that should be small
CPU_COST = Unit(lambda value: f"{value:.2f} s/GB", False)


@dataclass(frozen=True)
class Target:
    """A bound in the figure's unit or, with `of`, a multiple of the best of those contenders in the same run.

    Whether it is a floor or a ceiling follows from the unit.
    """

    bound: float
    of: tuple[str, ...] = ()


@dataclass(frozen=True)
class Figure:
    """A number that a case reports."""

    key: str
    label: str
    unit: Unit
    target: Target | None = None
    alternative: Target | None = None  # Meeting this one is as good.
    also: tuple[Target, ...] = ()  # These must be met too, where their peers have run.


@dataclass(frozen=True)
class Case:
    """`section` names its table in docs/performance.md, and `seconds` is how long one run measures.

    Targets apply to the first contender. Names that start with "mrc" are mrc itself, with other settings
    or on another workload; the rest are peers.
    """

    name: str
    title: str
    section: str
    measure: Callable[[str, float], Sample]
    contenders: tuple[str, ...]
    figures: tuple[Figure, ...]
    seconds: float = 1.0
