"""Whether the two CPUs are near each other or far apart, which can double a rate.

A hypervisor moves virtual CPUs between cores that share a cache and cores that do not. So a sample counts as
near or far only if the probes before and after it agree, and is compared with its own kind.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.case import Figure, RunFailed, Sample, Target
from benchmarks.programs import HERE, build

FAR = 250e-9
"""A cache line's round trip takes about 100 ns within a shared cache, and 450 ns between two."""


def two_cpus() -> tuple[int, int]:
    """They are the same if this process has only one."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    return cpus[0], cpus[-1]


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(
        str(build("placement.so", [HERE / "placement.c"], ["-shared", "-fPIC", "-pthread"]))
    )
    library.round_trip.restype = ctypes.c_double
    return library


def probe() -> float:
    """The seconds of that round trip now, or 0 on one CPU."""
    first, second = two_cpus()
    if first == second:
        return 0.0
    if not (seconds := _library().round_trip(first, second)):
        raise RunFailed("the probe of the CPUs' distance cannot start its threads")
    return float(seconds)


def placed(figures: Sample, before: float, after: float) -> Sample:
    """The figures and the probes, and if those agree the figures again, as KEY-near or KEY-far."""
    kinds = {"far" if seconds > FAR else "near" for seconds in (before, after)}
    again = {f"{key}-{kind}": figures[key] for key in figures for kind in kinds if len(kinds) == 1}
    return {**figures, **again, "probe-before": before, "probe-after": after}


def by_placement(figure: Figure, near: Sequence[Target], far: Sequence[Target]) -> tuple[Figure, ...]:
    """The figure over all samples, and then over each kind with that kind's targets."""
    return figure, *(
        replace(
            figure,
            key=f"{figure.key}-{kind}",
            label=f"{figure.label}, CPUs {kind}",
            target=first,
            also=tuple(rest),
        )
        for kind, (first, *rest) in (("near", near), ("far", far))
    )
