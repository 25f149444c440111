"""Random collectives with known results, for the ranks of a group and of an MPI job alike."""

import random
import time
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.case import RunFailed
from benchmarks.soak.part import PAUSE, random_size

Array = NDArray[np.int32]
KINDS = ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all")


class Collective(Protocol):
    def __call__(self, kind: str, own: Array, root: int) -> Array:
        """`own` has a row for each rank."""


def _right_result(kind: str, given: Array, rank: int, root: int) -> Array:
    results: dict[str, Callable[[], Array]] = {
        "all_reduce": lambda: given.sum(0),
        "broadcast": lambda: given[root],
        "all_gather": lambda: given,
        "reduce_scatter": lambda: given.sum(0)[rank],
        "all_to_all": lambda: given[:, rank],
    }
    return results[kind]()


def play(collective: Collective, rank: int, ranks: int, seconds: float, seed: int) -> int:
    """Returns how many were checked. Rank 0 says when to stop."""
    dice, end, rounds = random.Random(seed), time.monotonic() + seconds, 0
    while collective("broadcast", np.full((ranks, 1), time.monotonic() < end, np.int32), 0).all():
        kind, root, columns = dice.choice(KINDS), dice.randrange(ranks), random_size(dice) // 4 // ranks**2
        numbers = np.random.default_rng([abs(seed), rounds])
        given = numbers.integers(1 << 24, size=(ranks, ranks, columns + 1), dtype=np.int32)
        result = collective(kind, given[rank].copy(), root)
        if not np.array_equal(result.ravel(), _right_result(kind, given, rank, root).ravel()):
            raise RunFailed(f"wrong data on rank {rank} in round {rounds}, {kind} of {given.shape}")
        rounds += 1
        time.sleep(PAUSE)
    return rounds
