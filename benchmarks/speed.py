"""How fast mrc goes on a healthy link that only the CPU limits."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import bare_loops, tools
from benchmarks.case import CPU_COST, PER_SECOND, RATE, TIME, Case, Figure, Sample, Target
from benchmarks.contenders import SMALL_BUFFER, TRANSPORTS
from benchmarks.placement import by_placement, placed, probe
from benchmarks.traffic import KIB, MIB, Flow, Log, Transport, Workload, busy_seconds, connected
from mrc.lab import Lab

BULK = Workload(4 * MIB, depth=8, drain=True)
GOODPUT, CPU = Figure("rate", "Goodput", RATE), Figure("cpu", "CPU time", CPU_COST)
_TCP = ("tcp-cubic", "tcp-bbr")
_C_TCP = ("c-tcp-cubic", "c-tcp-bbr")
_SIZES = [256, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB]
_MOST_IN_FLIGHT = 256


def run_unshaped(
    transport: Transport,
    workload: Workload,
    seconds: float,
    *,
    mtu: int = 9000,
    planes: int = 1,
    one_host: bool = False,
    figures: Callable[[Log], Sample] | None = None,
) -> tuple[Log, Sample]:
    """One flow's log, and its goodput and CPU cost or else `figures`, with the CPUs' placement."""
    with (
        Lab(2, planes, rate=None, mtu=mtu, offloads=True) as lab,
        connected(Flow(transport, workload, lab.hosts[:1], lab.hosts[0 if one_host else 1])) as traffic,
    ):
        distance, before = probe(), busy_seconds()
        traffic.start(seconds)
        [log] = traffic.wait()
        busy, later_distance = busy_seconds() - before, probe()
    usual = {"rate": log.overall_rate(), "cpu": busy / (len(log.completions) * log.size / 1e9)}
    return log, placed(figures(log) if figures else usual, distance, later_distance)


def goodput_against(bound: float, *peers: str) -> Figure:
    return Figure(GOODPUT.key, GOODPUT.label, RATE, Target(bound, of=peers))


def _bulk(contender: str, seconds: float, *, mtu: int, small_buffer: bool = False) -> Sample:
    if contender == "udp-loop":
        buffer = SMALL_BUFFER if small_buffer else bare_loops.LARGE_BUFFER
        return bare_loops.measure(contender, seconds, mtu=mtu, receive_buffer=buffer)
    if contender == "ucx":
        with Lab.unshaped(mtu=mtu) as lab:
            return tools.ucx(lab, BULK.size, BULK.depth, seconds)
    if contender == "rxd":
        with Lab.unshaped(mtu=mtu) as lab:
            return tools.rxd(lab, BULK.size, seconds / 2)
    transport = TRANSPORTS["mrc-small-buffer" if small_buffer and contender == "mrc" else contender]
    return run_unshaped(transport, BULK, seconds, mtu=mtu)[1]


def _one_host(contender: str, seconds: float) -> Sample:
    return run_unshaped(TRANSPORTS[contender], BULK, seconds, one_host=True)[1]


def _latency(contender: str, seconds: float) -> Sample:
    def figures(log: Log) -> Sample:
        return {"p50": float(np.median(log.gaps())), "p99": float(np.quantile(log.gaps(), 0.99))}

    return run_unshaped(TRANSPORTS[contender], Workload(64, depth=1, drain=True), seconds, figures=figures)[1]


def _pipelined(contender: str, seconds: float) -> Sample:
    def figures(log: Log) -> Sample:
        return {"writes": log.overall_rate() / (64 * 8)}

    workload = Workload(64, _MOST_IN_FLIGHT, drain=True)
    return run_unshaped(TRANSPORTS[contender], workload, seconds, figures=figures)[1]


def _sweep(contender: str, seconds: float) -> Sample:
    """As many in flight as make the bulk workload's 32 MiB, within a bound."""
    curve = []
    for size in _SIZES:
        workload = Workload(size, min(BULK.size * BULK.depth // size, _MOST_IN_FLIGHT), drain=True)
        curve.append((float(size), run_unshaped(TRANSPORTS[contender], workload, seconds)[0].overall_rate()))
    return {"goodput": curve, **{str(size): dict(curve)[size] for size in (4 * KIB, 64 * KIB)}}


def _either_way(figure: Figure, *targets: Target) -> tuple[Figure, ...]:
    return by_placement(figure, targets, targets)


_BULK_ALSO = Target(2, of=("c-tls",)), Target(1.2, of=("mrc-released",))
_BULK_FIGURES = by_placement(
    GOODPUT, (Target(0.75, of=_C_TCP), *_BULK_ALSO), (Target(1, of=_C_TCP), *_BULK_ALSO)
)
_SMALL_BUFFER_TARGETS = {9000: 0.70, 1500: 0.60}

CASES = [
    *(
        Case(
            f"bulk-{mtu}",
            f"4 MiB writes, MTU {mtu}",
            "speed",
            partial(_bulk, mtu=mtu),
            ("mrc", *_C_TCP, "c-tls", "mrc-released", "ucx", "rxd", "udp-loop"),
            (*_BULK_FIGURES, CPU),
            seconds=0.7,
        )
        for mtu in (9000, 1500)
    ),
    *(
        Case(
            f"small-buffer-{mtu}",
            f"the same with a receive buffer of {SMALL_BUFFER:,} bytes, MTU {mtu}",
            "speed",
            partial(_bulk, mtu=mtu, small_buffer=True),
            ("mrc", *_TCP, "c-tcp-cubic", "udp-loop"),
            (goodput_against(bound, *_TCP), CPU),
            seconds=0.5,
        )
        for mtu, bound in _SMALL_BUFFER_TARGETS.items()
    ),
    Case(
        "one-host",
        "4 MiB writes between two processes on one host",
        "speed",
        _one_host,
        ("mrc", *_C_TCP, "mrc-released"),
        (*_either_way(GOODPUT, Target(3, of=_C_TCP)), CPU),
        seconds=0.5,
    ),
    Case(
        "latency",
        "one 64-byte write at a time",
        "speed",
        _latency,
        ("mrc", *_TCP, "c-tcp-cubic", "mrc-released"),
        (
            *_either_way(
                Figure("p50", "Post to completion, median", TIME),
                Target(1.0, of=_TCP),
                Target(0.8, of=("mrc-released",)),
            ),
            Figure("p99", "Post to completion, p99", TIME),
        ),
        seconds=0.3,
    ),
    Case(
        "pipelined",
        f"64-byte writes, {_MOST_IN_FLIGHT} in flight",
        "speed",
        _pipelined,
        ("mrc", *_TCP, "c-tcp-cubic", "mrc-released"),
        _either_way(Figure("writes", "Writes", PER_SECOND), Target(4, of=_TCP)),
        seconds=0.3,
    ),
    Case(
        "sizes",
        "the sweep in the plot",
        "speed",
        _sweep,
        ("mrc", "mrc-small-buffer", "tcp-cubic"),
        tuple(Figure(str(size * KIB), f"Goodput at {size} KiB", RATE) for size in (4, 64)),
        seconds=0.15,
    ),
]
