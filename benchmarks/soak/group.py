"""A group with two ranks on each host, so that it uses shared memory as well as the network."""

import contextlib
import os
from collections.abc import Iterator
from concurrent import futures

import mrc
from benchmarks.soak.part import SECRET, START_PATIENCE, Outcome, Run, from_all
from benchmarks.soak.rounds import Array, play
from benchmarks.soak.usage import watch
from benchmarks.workers import PATIENCE, Pipe, Worker
from mrc.lab import Lab

RANKS, PORT = 4, 29500


def _rank(pipe: Pipe, rank: int, master: str, seconds: float, seed: int) -> tuple[int, dict[str, int]]:
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS), MASTER_ADDR=master, MASTER_PORT=str(PORT))
    with mrc.Group.from_env(timeout=START_PATIENCE, secret=SECRET) as ranks:

        def collective(kind: str, own: Array, root: int) -> Array:
            handle = ranks.broadcast(own, root) if kind == "broadcast" else getattr(ranks, kind)(own)
            return handle.wait(PATIENCE)

        pipe.send("joined")
        pipe.recv()
        rounds = futures.ThreadPoolExecutor().submit(play, collective, rank, RANKS, seconds, seed)
        change = watch([rounds], seconds)
        return rounds.result(), change


@contextlib.contextmanager
def group(lab: Lab, seconds: float, seed: int) -> Iterator[Run]:
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(Worker(lab.hosts[rank // 2], _rank, rank, lab.hosts[0].ipv4, seconds, seed))
            for rank in range(RANKS)
        ]
        from_all(ranks, START_PATIENCE)

        def run() -> Outcome:
            for rank in ranks:
                rank.send("go")
            rounds, changes = zip(*from_all(ranks, seconds + PATIENCE), strict=True)
            return Outcome(
                {"collectives": rounds[0]}, {f"group's rank {n}": c for n, c in enumerate(changes)}
            )

        yield run
