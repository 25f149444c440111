"""all_reduce through torch.distributed, on the backends "mrc" and "gloo", with one rank per lab host."""

import contextlib
import functools
import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import Connection as Pipe

from benchmarks.case import RATE, TIME, Case, Figure, RunFailed, Sample, Target, Unavailable
from benchmarks.workers import PATIENCE, Worker
from mrc.lab import Lab

RANKS = 3
LARGE, SMALL = 32 << 20, 1 << 10
LOSS = 0.01


def _rank(
    _: Pipe, backend: str, interfaces: str, store: str, rank: int, nbytes: int, seconds: float
) -> list[float]:
    """The duration of each call after the first."""
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["MRC_INTERFACES"] = interfaces
    torch.set_num_threads(1)  # as torchrun sets it
    dist.init_process_group(backend, f"file://{store}", timedelta(seconds=PATIENCE), RANKS, rank)
    ramp = torch.arange(nbytes // 4, dtype=torch.float32) % 4099
    tensor = ramp + rank

    def timed() -> float:
        began = time.perf_counter()
        dist.all_reduce(tensor)
        return time.perf_counter() - began

    dist.barrier()
    timed()
    if not torch.equal(tensor, ramp * RANKS + sum(range(RANKS))):
        raise RunFailed("the sum is wrong")
    tensor.zero_()
    durations: list[float] = []
    go_on = torch.ones(1)
    while go_on:
        durations += [timed() for _ in range(1 if nbytes == LARGE else 50)]
        go_on[0] = sum(durations) < seconds
        dist.all_reduce(go_on, dist.ReduceOp.MIN)
    dist.destroy_process_group()
    return durations


def _durations(lab: Lab, contender: str, nbytes: int, seconds: float) -> list[float]:
    """Each call's duration, as the mean over the ranks."""
    try:
        importlib.import_module("mrc.torch")  # once, here, rather than in every worker
    except ImportError as error:
        raise Unavailable(f"needs torch: {error}") from None
    planes = 1 if contender == "gloo" else len(lab.planes)
    interfaces = ",".join(nic.interface for nic in lab.hosts[0].nics[:planes])
    backend = contender.split("-")[0]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(
                Worker(host, _rank, backend, interfaces, f"{folder}/store", rank, nbytes, seconds)
            )
            for rank, host in enumerate(lab.hosts)
        ]
        by_rank = [worker.receive(PATIENCE + seconds) for worker in workers]
    return [statistics.fmean(call) for call in zip(*by_rank, strict=True)]


def _bus_rate(lab: Lab, contender: str, seconds: float) -> Sample:
    duration = statistics.fmean(_durations(lab, contender, LARGE, seconds))
    return {"rate": 8 * LARGE * 2 * (RANKS - 1) / RANKS / duration}


def _bandwidth(make_lab: Callable[[], Lab], contender: str, seconds: float) -> Sample:
    with make_lab() as lab:
        return _bus_rate(lab, contender, seconds)


def _under_loss(contender: str, seconds: float) -> Sample:
    if contender == "mrc-no-loss":
        return _bandwidth(_reference, contender, seconds)
    with _reference() as lab, lab.drop(LOSS) as loss:
        sample = _bus_rate(lab, contender, seconds)
    if not loss.packets:
        raise RunFailed("no packet was dropped")
    return sample


def _latency(contender: str, seconds: float) -> Sample:
    with _reference() as lab:
        durations = _durations(lab, contender, SMALL, seconds)
    return {"median": statistics.median(durations), "mean": statistics.fmean(durations)}


def _reference() -> Lab:
    return Lab(hosts=RANKS)


def _unshaped() -> Lab:
    return Lab(hosts=RANKS, planes=1, rate=None, offloads=True)


def _bandwidth_figure(bound: float, of: str) -> tuple[Figure, ...]:
    return (Figure("rate", "Bus bandwidth", RATE, Target(bound, of=(of,))),)


CASES = [
    Case(
        "all-reduce",
        f"32 MiB all_reduce, {RANKS} ranks on the reference fabric",
        "collectives",
        functools.partial(_bandwidth, _reference),
        contenders=("mrc", "gloo", "gloo-4-planes"),
        figures=_bandwidth_figure(3, "gloo"),
    ),
    Case(
        "all-reduce-loss",
        f"32 MiB all_reduce, {RANKS} ranks at 1% loss",
        "collectives",
        _under_loss,
        contenders=("mrc", "mrc-no-loss", "gloo"),
        figures=_bandwidth_figure(0.85, "mrc-no-loss"),
    ),
    Case(
        "all-reduce-unshaped",
        f"32 MiB all_reduce, {RANKS} ranks on the unshaped link",
        "collectives",
        functools.partial(_bandwidth, _unshaped),
        contenders=("mrc", "gloo"),
        figures=_bandwidth_figure(0.9, "gloo"),
    ),
    Case(
        "all-reduce-small",
        f"1 KiB all_reduce, {RANKS} ranks on the reference fabric",
        "collectives",
        _latency,
        contenders=("mrc", "gloo"),
        figures=(
            Figure("median", "Median time", TIME, Target(1, of=("gloo",))),
            Figure("mean", "Mean time", TIME),
        ),
        seconds=0.5,
    ),
]
