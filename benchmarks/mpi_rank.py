"""An MPI program: mpi_rank.py WORKLOAD BYTES SECONDS. Rank 0 prints a line of JSON at each stage."""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

MPI = importlib.import_module("mpi4py.MPI")
WORLD = MPI.COMM_WORLD
WINDOW = 16  # messages in flight, for bandwidth


def report(stage: str, **fields: object) -> None:
    if WORLD.rank == 0:
        print(json.dumps({"stage": stage, **fields}), flush=True)


def linger(**fields: object) -> None:
    """Keeps the ranks until the input ends, so that they can be inspected."""
    report("finished", pids=WORLD.gather(os.getpid()), **fields)
    if WORLD.rank == 0:
        sys.stdin.read()
    barrier = WORLD.Ibarrier()
    while not barrier.Test():
        time.sleep(0.005)


def _ping_pong(size: int) -> Callable[[], list[float]]:
    message, peer = bytearray(size), 1 - WORLD.rank
    first, second = (WORLD.Send, WORLD.Recv) if WORLD.rank == 0 else (WORLD.Recv, WORLD.Send)

    def one_way() -> float:
        began = time.perf_counter()
        first(message, peer)
        second(message, peer)
        return (time.perf_counter() - began) / 2

    return lambda: [one_way() for _ in range(200)]


def _stream(size: int) -> Callable[[], list[float]]:
    expected = np.random.default_rng(1).integers(256, size=(WINDOW, size), dtype=np.uint8)
    received = np.zeros_like(expected)

    def window() -> list[float]:
        received[:, ::1024] = 0
        WORLD.Barrier()
        began = time.perf_counter()
        post, messages = (WORLD.Isend, expected) if WORLD.rank == 0 else (WORLD.Irecv, received)
        MPI.Request.Waitall([post(message, 1 - WORLD.rank) for message in messages])
        WORLD.Barrier()
        took = time.perf_counter() - began
        assert WORLD.rank == 0 or np.array_equal(received, expected), "the messages hold wrong data"
        return [took / WINDOW]

    return window


def _all_reduce(size: int) -> Callable[[], list[float]]:
    ramp = np.arange(size // 4, dtype=np.float32) % 4093
    mine, total, expected = ramp + WORLD.rank, np.empty_like(ramp), ramp * WORLD.size + sum(range(WORLD.size))

    def once() -> list[float]:
        total.fill(0)
        began = time.perf_counter()
        WORLD.Allreduce(mine, total)
        took = time.perf_counter() - began
        assert np.array_equal(total, expected), "the sum is wrong"
        return [took]

    return once


def main(workload: str, size: str, seconds: str) -> None:
    step = {"ping-pong": _ping_pong, "stream": _stream, "all-reduce": _all_reduce}[workload](int(size))
    step()
    report("running")
    times, end = step(), time.monotonic() + float(seconds)
    while WORLD.bcast(time.monotonic() < end):
        times += step()
    linger(rounds=len(times), mean=statistics.fmean(times), median=statistics.median(times), worst=max(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
