"""An MPI job on the libfabric provider, and an NCCL job on the net plugin."""

import contextlib
import subprocess
from collections.abc import Iterator
from concurrent import futures

from benchmarks.case import RunFailed
from benchmarks.front_ends import Process
from benchmarks.mpi_job import mpi_job
from benchmarks.nccl_job import nccl_job
from benchmarks.soak.part import LARGEST, PAUSE, START_PATIENCE, Outcome, Run, check_ending
from benchmarks.soak.usage import watch
from benchmarks.workers import PATIENCE
from mrc.lab import Lab


def _await_exit(name: str, process: Process) -> None:
    try:
        check_ending(name, process.child.wait(PATIENCE), process.log)
    except subprocess.TimeoutExpired:
        raise RunFailed(f"{name} did not exit: {process.log[-3000:]}") from None


@contextlib.contextmanager
def mpi(lab: Lab, seconds: float, seed: int) -> Iterator[Run]:
    # Under `-m mpi4py`, an exception on one rank ends the job.
    with mpi_job(lab, "mpich", ["-m", "mpi4py", "-m", "benchmarks.soak.mpi_rank", seconds, seed]) as job:
        job.expect("joined", START_PATIENCE)

        def run() -> Outcome:
            job.release()
            report = job.expect("finished", seconds + PATIENCE)
            _await_exit("the MPI job", job)
            processes = {f"MPI rank {rank}": change for rank, change in enumerate(report["changes"])}
            return Outcome({"mpi_collectives": report["rounds"]}, processes)

        yield run


@contextlib.contextmanager
def nccl(lab: Lab, seconds: float, seed: int) -> Iterator[Run]:
    """Its time runs from the start, so it is started last."""
    settings = {"PAUSE_US": str(int(PAUSE * 1e6))}
    with nccl_job(lab, [LARGEST // 4], seconds, settings=settings) as ranks:
        for stage in "joined", "running":
            for rank in ranks:
                rank.expect(stage, START_PATIENCE)

        def follow(rank: Process) -> tuple[int, dict[str, int]]:
            report = pool.submit(rank.expect, "reduced", seconds + PATIENCE)
            change = watch([report], seconds, rank.child.pid)
            return report.result()["rounds"], change

        def run() -> Outcome:
            try:
                rounds, changes = zip(*pool.map(follow, ranks), strict=True)
            except (RunFailed, OSError) as error:  # the cause may be with the other rank
                others = (
                    f"{each.host.name} has status {each.child.poll()}: {each.log[:3000]}" for each in ranks
                )
                raise RunFailed("; ".join([str(error), *others])) from None
            for rank in ranks:
                rank.release()
            for rank in ranks:
                _await_exit("an NCCL rank", rank)
            return Outcome(
                {"nccl_all_reduces": rounds[0]}, {f"NCCL rank {n}": c for n, c in enumerate(changes)}
            )

        pool = futures.ThreadPoolExecutor(2 * len(ranks))
        yield run
