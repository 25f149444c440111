"""Planes that go silent and come back."""

import time
from functools import partial

from benchmarks.case import SHARE, TIME, Case, Figure, Sample, Target
from benchmarks.fabric import WARM_UP, capacity, one_flow, prove
from benchmarks.traffic import MIB, Workload, connected
from benchmarks.workers import sleep_until
from mrc.lab import Lab

_BEFORE, _RECOVERY, _AFTER, _STEP = WARM_UP + 0.3, 1.0, 0.4, 0.1


def _failover(contender: str, seconds: float, *, plane: int) -> Sample:
    with Lab.reference() as lab, connected(one_flow(lab, contender)) as traffic:
        cut = traffic.start(_BEFORE + seconds + _RECOVERY + _AFTER) + _BEFORE
        healed, back = cut + seconds, cut + seconds + _RECOVERY
        sleep_until(cut)
        with lab.planes[plane].black_hole() as fault:
            sleep_until(healed)
        prove(fault)
        [log] = traffic.wait()
        left = capacity(lab) - (lab.planes[plane].rate or 0)
        return {
            "pause": float(log.gaps(cut).max()),
            "left": log.rate(cut + seconds / 2, healed) / left,
            "back": log.rate(back, back + _AFTER) / capacity(lab),
            "goodput": log.timeline(cut, cut - _BEFORE + WARM_UP, back + _AFTER, _STEP),
        }


def _blackout(contender: str, seconds: float) -> Sample:
    """Each byte is sent once, so the check of the data covers what was in flight at the cut."""
    workload = Workload(MIB, depth=16, once=True)
    with Lab.reference() as lab, connected(one_flow(lab, contender, workload)) as traffic:
        sleep_until(traffic.start(0) + 0.1)
        with lab.black_hole() as fault:
            time.sleep(seconds)
            healed = time.monotonic()
        prove(fault)
        [log] = traffic.wait()
    return {
        "whole": len(log.completions) / len(workload.offsets),
        "resume": float(log.completions[log.completions > healed][0] - healed),
    }


CASES = [
    *(
        Case(
            name,
            title,
            "failures",
            partial(_failover, plane=plane),
            ("mrc", "mptcp"),
            (
                Figure("pause", "Longest pause between completions", TIME, Target(0.1, of=("mptcp",))),
                Figure("left", "Then, share of what is left", SHARE, Target(0.9)),
                Figure("back", "1 s after healing, share of all", SHARE, Target(0.9)),
            ),
            seconds=1.2,
        )
        for name, title, plane in [
            ("failover-dialled", "the dialled plane goes silent", 0),
            ("failover-other", "another plane goes silent", 2),
        ]
    ),
    Case(
        "blackout",
        "all planes silent for 3 s",
        "failures",
        _blackout,
        ("mrc", "mptcp"),
        (
            Figure("whole", "Share of 64 MiB that arrives whole", SHARE, Target(1.0)),
            Figure("resume", "From healing to the next completion", TIME),
        ),
        seconds=3.0,
    ),
]
