"""An MPI program: python -m benchmarks.soak.mpi_rank SECONDS SEED. It starts when its input ends."""

import importlib
import json
import sys
import time
from concurrent import futures
from typing import Any

import numpy as np

from benchmarks.soak.rounds import Array, play
from benchmarks.soak.usage import watch

MPI = importlib.import_module("mpi4py.MPI")
WORLD = MPI.COMM_WORLD


def _report(stage: str, **fields: object) -> None:
    if WORLD.rank == 0:
        print(json.dumps({"stage": stage, **fields}), flush=True)


def _wait(request: Any) -> None:
    """MPI's own waits would take a core each."""
    while not request.Test():
        time.sleep(0.002)


def _collective(kind: str, own: Array, root: int) -> Array:
    if kind == "broadcast":
        _wait(WORLD.Ibcast(own, root))
        return own
    start, size = {
        "all_reduce": (WORLD.Iallreduce, own.size),
        "all_gather": (WORLD.Iallgather, own.size * WORLD.size),
        "reduce_scatter": (WORLD.Ireduce_scatter_block, own.size // WORLD.size),
        "all_to_all": (WORLD.Ialltoall, own.size),
    }[kind]
    result = np.zeros(size, np.int32)
    _wait(start(own, result))
    return result


def main(seconds: float, seed: int) -> None:
    _wait(WORLD.Ibarrier())
    _report("joined")
    if WORLD.rank == 0:
        sys.stdin.read()
    _wait(WORLD.Ibarrier())
    rounds = futures.ThreadPoolExecutor().submit(play, _collective, WORLD.rank, WORLD.size, seconds, seed)
    change = watch([rounds], seconds)
    _report("finished", rounds=rounds.result(), changes=WORLD.gather(change))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
