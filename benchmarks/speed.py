"""How fast mrc goes on a healthy link that only the CPU limits."""

from functools import partial

import numpy as np

from benchmarks import bare_loops, tools
from benchmarks.case import CPU_COST, PER_SECOND, RATE, TIME, Case, Figure, Sample, Target
from benchmarks.contenders import SMALL_BUFFER, TRANSPORTS
from benchmarks.traffic import KIB, MIB, Flow, Log, Transport, Workload, busy_seconds, connected
from mrc.lab import Lab

BULK = Workload(4 * MIB, depth=8, drain=True)
GOODPUT, CPU = Figure("rate", "Goodput", RATE), Figure("cpu", "CPU time", CPU_COST)
_TCP = ("tcp-cubic", "tcp-bbr")
_SIZES = [256, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB]
_MOST_IN_FLIGHT = 256


def run_unshaped(
    transport: Transport, workload: Workload, seconds: float, *, mtu: int = 9000, planes: int = 1
) -> tuple[Log, Sample]:
    """One flow's log, and its goodput and CPU cost."""
    with (
        Lab(2, planes, rate=None, mtu=mtu, offloads=True) as lab,
        connected(Flow(transport, workload, lab.hosts[:1], lab.hosts[1])) as traffic,
    ):
        before = busy_seconds()
        traffic.start(seconds)
        [log] = traffic.wait()
        busy = busy_seconds() - before
    return log, {"rate": log.overall_rate(), "cpu": busy / (len(log.completions) * log.size / 1e9)}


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


def _latency(contender: str, seconds: float) -> Sample:
    log, _ = run_unshaped(TRANSPORTS[contender], Workload(64, depth=1, drain=True), seconds)
    return {"p50": float(np.median(log.gaps())), "p99": float(np.quantile(log.gaps(), 0.99))}


def _pipelined(contender: str, seconds: float) -> Sample:
    log, _ = run_unshaped(TRANSPORTS[contender], Workload(64, _MOST_IN_FLIGHT, drain=True), seconds)
    return {"writes": log.overall_rate() / (64 * 8)}


def _sweep(contender: str, seconds: float) -> Sample:
    """As many in flight as make the bulk workload's 32 MiB, within a bound."""
    curve = []
    for size in _SIZES:
        workload = Workload(size, min(BULK.size * BULK.depth // size, _MOST_IN_FLIGHT), drain=True)
        curve.append((float(size), run_unshaped(TRANSPORTS[contender], workload, seconds)[0].overall_rate()))
    return {"goodput": curve, **{str(size): dict(curve)[size] for size in (4 * KIB, 64 * KIB)}}


_BULK_TARGETS = {9000: 0.70, 1500: 0.60}

CASES = [
    *(
        Case(
            f"bulk-{mtu}",
            f"4 MiB writes, MTU {mtu}",
            "speed",
            partial(_bulk, mtu=mtu),
            ("mrc", *_TCP, "ucx", "rxd", "udp-loop"),
            (goodput_against(bound, *_TCP), CPU),
            seconds=0.7,
        )
        for mtu, bound in _BULK_TARGETS.items()
    ),
    *(
        Case(
            f"small-buffer-{mtu}",
            f"the same with a receive buffer of {SMALL_BUFFER:,} bytes, MTU {mtu}",
            "speed",
            partial(_bulk, mtu=mtu, small_buffer=True),
            ("mrc", *_TCP, "udp-loop"),
            (goodput_against(bound, *_TCP), CPU),
            seconds=0.5,
        )
        for mtu, bound in _BULK_TARGETS.items()
    ),
    Case(
        "latency",
        "one 64-byte write at a time",
        "speed",
        _latency,
        ("mrc", *_TCP),
        (
            Figure("p50", "Post to completion, median", TIME, Target(1.0, of=_TCP)),
            Figure("p99", "Its p99", TIME),
        ),
        seconds=0.3,
    ),
    Case(
        "pipelined",
        f"64-byte writes, {_MOST_IN_FLIGHT} in flight",
        "speed",
        _pipelined,
        ("mrc", *_TCP),
        (Figure("writes", "Writes", PER_SECOND, Target(200_000), alternative=Target(1.0, of=_TCP)),),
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
