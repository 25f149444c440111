"""all_reduce through torch.distributed, on the backends "mrc" and "gloo"; and large and elastic groups."""

import contextlib
import functools
import importlib
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mrc
from benchmarks.case import RATE, TIME, Case, Figure, RunFailed, Sample, Target, Unavailable, Unit
from benchmarks.workers import PATIENCE, Pipe, Worker
from mrc.lab import Host, Lab

RANKS = 3
MANY_RANKS = 128
LARGE, SMALL = 32 << 20, 1 << 10
LOSS = 0.01
PLANES_SUM = 4 * 500e6

SLOWDOWN = Unit(lambda value: f"{value:.2f}x", False)
PACKET_RATE = Unit(lambda value: f"{value:,.0f}/s", False)


class Job(NamedTuple):
    backend: str
    interfaces: str
    store: str
    size: int
    nbytes: int
    seconds: float
    alternates: bool  # in every other call, rank 0 runs Python until that has finished


def _rank(_: Pipe, job: Job, rank: int) -> list[float]:
    """The duration of each call after the first."""
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["MRC_INTERFACES"] = job.interfaces
    torch.set_num_threads(1)  # as torchrun sets it
    dist.init_process_group(job.backend, f"file://{job.store}", timedelta(seconds=PATIENCE), job.size, rank)
    ramp = torch.arange(job.nbytes // 4, dtype=torch.float32) % 4099
    tensor = ramp + rank

    def timed(busy: bool = False) -> float:
        if job.alternates:
            dist.barrier()
        began = time.perf_counter()
        work = dist.all_reduce(tensor, async_op=job.alternates)
        while busy and not work.is_completed():
            sum(number for number in range(200))
        if work is not None:
            work.wait()
        return time.perf_counter() - began

    dist.barrier()
    timed()
    if not torch.equal(tensor, ramp * job.size + sum(range(job.size))):
        raise RunFailed("the sum is wrong")
    tensor.zero_()
    durations: list[float] = []
    go_on = torch.ones(1)
    while go_on:
        if job.alternates:
            durations += [timed(), timed(busy=rank == 0)]
        else:
            durations += [timed() for _ in range(1 if job.nbytes == LARGE else 50)]
        go_on[0] = sum(durations) < job.seconds
        dist.all_reduce(go_on, dist.ReduceOp.MIN)
    dist.destroy_process_group()
    return durations


def _durations(
    hosts: Sequence[Host], contender: str, nbytes: int, seconds: float, *, alternates: bool = False
) -> list[float]:
    """Each call's duration, as the mean over the ranks. `hosts` has each rank's."""
    try:
        importlib.import_module("mrc.torch")  # once, here, rather than in every worker
    except ImportError as error:
        raise Unavailable(f"needs torch: {error}") from None
    nics = hosts[0].nics[: 1 if contender == "gloo" else None]
    interfaces = "lo" if hosts[0] is hosts[-1] else ",".join(nic.interface for nic in nics)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        job = Job(
            contender.split("-")[0], interfaces, f"{folder}/store", len(hosts), nbytes, seconds, alternates
        )
        workers = [stack.enter_context(Worker(host, _rank, job, rank)) for rank, host in enumerate(hosts)]
        by_rank = [worker.receive(PATIENCE + seconds) for worker in workers]
    return [statistics.fmean(call) for call in zip(*by_rank, strict=True)]


def _bus_rate(hosts: Sequence[Host], contender: str, seconds: float) -> Sample:
    duration = statistics.fmean(_durations(hosts, contender, LARGE, seconds))
    return {"rate": 8 * LARGE * 2 * (len(hosts) - 1) / len(hosts) / duration}


def _on_one_host(ranks: int, contender: str, seconds: float) -> Sample:
    with _unshaped() as lab:
        return _bus_rate([lab.hosts[0]] * ranks, contender, seconds)


def _beside_python(contender: str, seconds: float) -> Sample:
    with _unshaped() as lab:
        durations = _durations(lab.hosts[:2], contender, LARGE, seconds, alternates=True)
    alone, beside = statistics.median(durations[::2]), statistics.median(durations[1::2])
    return {"slowdown": beside / alone, "beside": beside}


def _join(rank: int, size: int, master: str) -> mrc.Group:
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR=master, MASTER_PORT="29500")
    return mrc.Group.from_env(timeout=PATIENCE)


def _idle_rank(parent: Pipe, rank: int) -> None:
    began = parent.recv()
    with _join(rank, MANY_RANKS, "127.0.0.1") as group:
        if group.all_reduce(np.array(1)).wait() != MANY_RANKS:
            raise RunFailed("the sum is wrong")
        parent.send(time.monotonic() - began)
        parent.recv()


def _datagrams_sent(host: Host) -> int:
    with host.enter():
        counters = Path("/proc/thread-self/net/snmp").read_text()
    names, values = (line.split() for line in re.findall(r"(?m)^Udp: .*", counters))
    return int(values[names.index("OutDatagrams")])


def _many_ranks(_: str, seconds: float) -> Sample:
    importlib.import_module("mrc._collectives")
    with _unshaped() as lab, contextlib.ExitStack() as stack:
        host = lab.hosts[0]
        workers = [stack.enter_context(Worker(host, _idle_rank, rank)) for rank in range(MANY_RANKS)]
        began = time.monotonic()
        for worker in workers:
            worker.send(began)
        joined = max(worker.receive() for worker in workers)
        time.sleep(2)  # for the new connections' probes
        before = _datagrams_sent(host)
        time.sleep(seconds)
        return {"join": joined, "idle": (_datagrams_sent(host) - before) / seconds}


def _surviving_rank(parent: Pipe, rank: int, master: str) -> float:
    with _join(rank, RANKS, master) as group:
        group.barrier().wait()
        parent.send(None)
        with contextlib.suppress(mrc.PeerLost):
            while True:
                group.all_reduce(np.zeros(1 << 16)).wait()
        if group.shrink().all_reduce(np.array(1)).wait() != RANKS - 1:
            raise RunFailed("the sum is wrong")
        return time.monotonic()


def _after_a_death(_: str, seconds: float) -> Sample:
    with _reference() as lab, contextlib.ExitStack() as stack:
        master = lab.hosts[0].ipv4
        with Worker(lab.hosts[0], _surviving_rank, 0, master) as victim:
            others = [
                stack.enter_context(Worker(lab.hosts[rank], _surviving_rank, rank, master))
                for rank in range(1, RANKS)
            ]
            for worker in victim, *others:
                worker.receive()
            time.sleep(seconds)
            killed = time.monotonic()
        return {"pause": max(worker.receive() for worker in others) - killed}


def _bandwidth(make_lab: Callable[[], Lab], contender: str, seconds: float) -> Sample:
    with make_lab() as lab:
        return _bus_rate(lab.hosts, contender, seconds)


def _under_loss(contender: str, seconds: float) -> Sample:
    if contender == "mrc-no-loss":
        return _bandwidth(_reference, contender, seconds)
    with _reference() as lab, lab.drop(LOSS) as loss:
        sample = _bus_rate(lab.hosts, contender, seconds)
    if not loss.packets:
        raise RunFailed("no packet was dropped")
    return sample


def _latency(contender: str, seconds: float) -> Sample:
    with _reference() as lab:
        durations = _durations(lab.hosts, contender, SMALL, seconds)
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
        figures=(
            Figure(
                "rate",
                "Bus bandwidth",
                RATE,
                Target(0.92 * PLANES_SUM),
                also=(Target(1, of=("gloo-4-planes",)),),
            ),
        ),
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
        figures=_bandwidth_figure(1, "gloo"),
    ),
    *(
        Case(
            f"all-reduce-host-{ranks}",
            f"32 MiB all_reduce, {ranks} ranks on one host",
            "collectives",
            functools.partial(_on_one_host, ranks),
            contenders=("mrc", "gloo"),
            figures=_bandwidth_figure(2, "gloo"),
        )
        for ranks in (2, 4)
    ),
    Case(
        "all-reduce-busy",
        "32 MiB all_reduce, 2 ranks on the unshaped link, while one runs Python",
        "collectives",
        _beside_python,
        contenders=("mrc", "gloo"),
        figures=(
            Figure("slowdown", "Time over its time alone", SLOWDOWN, Target(1.2, of=("gloo",))),
            Figure("beside", "Median time", TIME),
        ),
    ),
    Case(
        "all-reduce-small",
        f"1 KiB all_reduce, {RANKS} ranks on the reference fabric",
        "collectives",
        _latency,
        contenders=("mrc", "gloo"),
        figures=(
            Figure("median", "Median time", TIME, Target(0.5, of=("gloo",))),
            Figure("mean", "Mean time", TIME),
        ),
        seconds=0.5,
    ),
    Case(
        "group-many",
        f"A group of {MANY_RANKS} ranks on one host",
        "collectives",
        _many_ranks,
        contenders=("mrc",),
        figures=(
            Figure("join", "Until the first all_reduce is done", TIME),
            Figure("idle", "Packets while idle", PACKET_RATE, Target(4100)),
        ),
        seconds=2,
    ),
    Case(
        "group-shrink",
        f"Rank 0 of {RANKS} is killed, on the reference fabric",
        "collectives",
        _after_a_death,
        contenders=("mrc",),
        figures=(Figure("pause", "Until the others' next all_reduce is done", TIME, Target(1)),),
        seconds=0.2,
    ),
]
