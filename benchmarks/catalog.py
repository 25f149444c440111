"""Every case, in the order of a whole run."""

from benchmarks import (
    applications,
    bare_loops,
    collectives,
    congestion,
    copying,
    fabric,
    failures,
    lock_share,
    messages,
    mpi,
    nccl,
    publishing,
    scaling,
    simulator,
    speed,
    spines,
    streams,
)
from benchmarks.case import Case

CASES: list[Case] = [
    *fabric.CASES,
    *failures.CASES,
    *congestion.CASES,
    *spines.CASES,
    *speed.CASES,
    *scaling.CASES,
    *lock_share.CASES,
    *bare_loops.CASES,
    *applications.CASES,
    *messages.CASES,
    *copying.CASES,
    *publishing.CASES,
    *streams.CASES,
    *simulator.CASES,
    *collectives.CASES,
    *nccl.CASES,
    *mpi.CASES,
]
