"""MPICH through mpi4py, over the providers mrc and tcp, each under ofi_rxm. tcp uses one NIC."""

import contextlib
from collections.abc import Callable
from functools import partial

from benchmarks.case import RATE, TIME, Case, Figure, Sample, Target
from benchmarks.fabric import prove
from benchmarks.front_ends import STALL, Stalled
from benchmarks.mpi_job import PROGRAM, mpi_job
from mrc.lab import Lab

CONTENDERS = ("mrc", "ofi-tcp")


def _measure(
    make_lab: Callable[[], Lab], workload: str, size: int, cut: bool, contender: str, seconds: float
) -> Sample:
    sample = {"rate": 0.0}
    arguments = [PROGRAM, workload, size, seconds]
    with make_lab() as lab, mpi_job(lab, "mpich", arguments, tcp=contender != "mrc") as job:
        job.expect("running")
        fault = lab.planes[0].black_hole() if cut else None
        with contextlib.suppress(*[Stalled] * cut):
            times = job.expect("finished", seconds + STALL)
            sample = {"rate": 8 * size / times["mean"], "median": times["median"], "worst": times["worst"]}
        if fault:
            prove(fault)
    return sample


def _beside_tcp(bound: float) -> Target:
    return Target(bound, of=CONTENDERS[1:])


CASES = [
    Case(f"mpi{suffix}", title, "mpi", partial(_measure, *job), CONTENDERS, figures, seconds=2.0)
    for suffix, title, job, figures in [
        (
            "-bulk",
            "1 MiB messages, 16 at a time, on the reference fabric",
            (Lab.reference, "stream", 1 << 20, False),
            (Figure("rate", "Bandwidth", RATE, _beside_tcp(3.5)),),
        ),
        (
            "-cut",
            "4 MiB Allreduce after a plane is cut; 0 is a hung job",
            (Lab.reference, "all-reduce", 4 << 20, True),
            (Figure("rate", "Bus bandwidth", RATE, Target(1e9)), Figure("worst", "Longest Allreduce", TIME)),
        ),
        (
            "-unshaped",
            "1 MiB messages, 16 at a time, on the unshaped link",
            (Lab.unshaped, "stream", 1 << 20, False),
            (Figure("rate", "Bandwidth", RATE),),
        ),
        (
            "-small",
            "8 B ping-pong on the unshaped link",
            (Lab.unshaped, "ping-pong", 8, False),
            (Figure("median", "One-way time, median", TIME, _beside_tcp(1.3)),),
        ),
    ]
]
