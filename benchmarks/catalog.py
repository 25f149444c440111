"""Every case, in the order of a whole run."""

from benchmarks import (
    applications,
    bare_loops,
    collectives,
    fabric,
    failures,
    mpi,
    nccl,
    scaling,
    simulator,
    speed,
    spines,
)
from benchmarks.case import Case

CASES: list[Case] = [
    *fabric.CASES,
    *failures.CASES,
    *spines.CASES,
    *speed.CASES,
    *scaling.CASES,
    *bare_loops.CASES,
    *applications.CASES,
    *simulator.CASES,
    *collectives.CASES,
    *nccl.CASES,
    *mpi.CASES,
]
