"""All-reduce under NVIDIA's libnccl with no GPU, over the plugin and over NCCL's sockets on every NIC."""

import contextlib
import statistics
from collections.abc import Callable
from functools import partial

from benchmarks.case import RATE, TIME, Case, Figure, Sample, Target
from benchmarks.fabric import prove
from benchmarks.front_ends import STALL, Stalled
from benchmarks.nccl_job import nccl_job
from mrc.lab import Fault, Lab

LARGE, MEDIUM, SMALL = 16 << 20, 64 << 10, 1 << 10
CONTENDERS = ("mrc", "nccl-socket")


def _all_reduce(
    make_lab: Callable[[], Lab],
    size: int,
    inject: Callable[[Lab], Fault] | None,
    contender: str,
    seconds: float,
) -> Sample:
    sample = {"rate": 0.0}
    with make_lab() as lab, nccl_job(lab, [size], seconds, sockets=contender != "mrc") as ranks:
        for rank in ranks:
            rank.expect("joined")
            rank.expect("running")
        fault = inject(lab) if inject else None
        with contextlib.suppress(*[Stalled] * (inject is _cut)):
            reports = [rank.expect("reduced", seconds + STALL) for rank in ranks]
            mean = statistics.fmean(report["mean"] for report in reports)
            sample = {"rate": 8 * size / mean, "mean": mean, "worst": max(each["worst"] for each in reports)}
        if fault:
            prove(fault)
    return sample


def _lose(lab: Lab) -> Fault:
    return lab.drop(0.01)


def _cut(lab: Lab) -> Fault:
    return lab.planes[1].black_hole()


def _rate(target: Target | None) -> Figure:
    return Figure("rate", "Bus bandwidth", RATE, target)


CASES = [
    Case(f"nccl{suffix}", title, "nccl", partial(_all_reduce, *job), CONTENDERS, figures, seconds=2.0)
    for suffix, title, job, figures in [
        (
            "-bulk",
            "16 MiB on the reference fabric",
            (Lab.reference, LARGE, None),
            (_rate(Target(0.97, of=CONTENDERS[1:])),),
        ),
        ("-loss", "16 MiB at 1% loss", (Lab.reference, LARGE, _lose), (_rate(None),)),
        (
            "-cut",
            "16 MiB after a plane is cut; 0 is a hung job",
            (Lab.reference, LARGE, _cut),
            (_rate(Target(1e9)), Figure("worst", "Longest all-reduce", TIME)),
        ),
        (
            "-tail",
            "64 KiB at 1% loss",
            (Lab.reference, MEDIUM, _lose),
            (
                Figure("worst", "Longest all-reduce", TIME, Target(0.1, of=CONTENDERS[1:])),
                Figure("mean", "Mean time", TIME),
            ),
        ),
        (
            "-unshaped",
            "16 MiB on the unshaped link",
            (Lab.unshaped, LARGE, None),
            (_rate(Target(0.9, of=CONTENDERS[1:])),),
        ),
        (
            "-small",
            "1 KiB on the unshaped link",
            (Lab.unshaped, SMALL, None),
            (Figure("mean", "Mean time", TIME),),
        ),
    ]
]
