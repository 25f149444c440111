"""Paths unlike the reference fabric: long, jittery, policed, shared or crowded."""

import contextlib
import math
import multiprocessing
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.case import RATE, SHARE, TIME, Case, Figure, RunFailed, Sample, Target, Unavailable
from benchmarks.contenders import TRANSPORTS
from benchmarks.fabric import one_flow, prove, resent, resent_figure, steady_rates
from benchmarks.traffic import KIB, MIB, PORT, Flow, Workload, connected
from benchmarks.workers import sleep_until
from benchmarks.writes import Writes
from mrc.lab import Fault, Host, Lab, Queue

PEERS = ("tcp-bbr", "tcp-cubic")
_JITTER_STEPS = (1, 2, 4)
_BUILDING = multiprocessing.get_context("fork").Lock()  # It takes a core, which runs beside it would miss.


@dataclass(frozen=True)
class Conditions:
    """A path from one host to another. Rates are bits per second, and times are seconds."""

    rate: float
    rtt: float = 0
    queue: int = 512_000
    mtu: int = 9000
    loss: float = 0  # in both directions
    jitter: float = 0  # each packet on its way out is held for up to this long
    policer: float = 0
    packet_policer: float = 0  # packets a second
    beside: str = ""  # the contender that shares the bottleneck
    against: str = ""  # the one that fills the way back; "same" for the measured one
    second_plane: tuple[float, float] | None = None  # its rate, and its added round trip

    def workload(self) -> Workload:
        """Messages of a few milliseconds, and enough of them to fill the path and its queue twice."""
        rate = self.rate + (self.second_plane[0] if self.second_plane else 0)
        size = min(max(1 << math.ceil(math.log2(rate / 8 * 0.005)), 16 * KIB), MIB)
        rtt = self.rtt + self.jitter + (self.second_plane[1] if self.second_plane else 0)
        # Completions come in order, so each loss holds a round trip's worth of them back.
        depth = max(math.ceil((rate / 8 * rtt * (6 if self.loss else 3) + 4 * self.queue) / size), 16)
        return Workload(size, depth, working_set=2 * size * depth)


def _police(host: Host, limit: str) -> None:
    chain = f"type filter hook prerouting priority 0; limit rate over {limit} drop;"
    rules = f"table ip t {{ chain c {{ {chain} }}; }}"
    try:
        host.run(["nft", "-f", "-"], input=rules, check=True)
    except FileNotFoundError:
        raise Unavailable("nft, from nftables, is not on PATH") from None


def _impair(lab: Lab, conditions: Conditions) -> list[Fault]:
    """Returns the faults that pass through a process, which must keep up."""
    source, target = lab.hosts
    held = [lab.delay(conditions.rtt / 2)] if conditions.rtt >= 100e-6 else []
    if conditions.second_plane and conditions.second_plane[1]:
        held.append(lab.planes[1].delay(conditions.second_plane[1] / 2))
    for step in _JITTER_STEPS if conditions.jitter else ():
        held.append(source.outbound.reorder(0.5, conditions.jitter * step / sum(_JITTER_STEPS)))
    if conditions.policer:
        _police(target, f"{conditions.policer / 8:.0f} bytes/second")  # nft allows a second's burst.
    if conditions.packet_policer:
        _police(target, f"{conditions.packet_policer:.0f}/second burst 400 packets")
    return held


def measure(contender: str, seconds: float, *, conditions: Conditions, warm_up: float = 2) -> Sample:
    """The contender's goodput, and that of any flow beside it or against it."""
    rates = [conditions.rate, *(conditions.second_plane or ())[:1]]
    with contextlib.ExitStack() as stack:
        with _BUILDING:
            queue = Queue(limit=conditions.queue)
            lab = stack.enter_context(
                Lab(2, len(rates), rate=list(map(round, rates)), mtu=conditions.mtu, queue=queue)
            )
            held = _impair(lab, conditions)
        (source, target), workload = lab.hosts, conditions.workload()
        flows = {"rate": Flow(TRANSPORTS[contender], workload, [source], target)}
        if conditions.beside:
            flows["beside"] = Flow(TRANSPORTS[conditions.beside], workload, [source], target, PORT + 1)
        if conditions.against:
            against = contender if conditions.against == "same" else conditions.against
            flows["against"] = Flow(TRANSPORTS[against], workload, [target], source)
        with connected(*flows.values()) as traffic:
            loss = lab.drop(conditions.loss) if conditions.loss else None
            goodputs, logs = steady_rates(traffic, seconds, warm_up)
        for fault in held:
            if contender == "mrc":  # The peers keep to one plane.
                prove(fault)
            if fault.overflows:
                raise RunFailed(f"the lab lost {fault.overflows} packets that it should have delayed")
        sample = dict(zip(flows, goodputs, strict=True))
        return {**sample, **resent(logs[:1]), **({"dropped": loss.packets} if loss else {})}


def _shares(contender: str, seconds: float, *, conditions: Conditions, warm_up: float = 2) -> Sample:
    sample = dict(measure(contender, seconds, conditions=conditions, warm_up=warm_up))
    rates = {key: value for key, value in sample.items() if key in ("rate", "beside", "against")}
    return {
        **sample,
        **{key: value / conditions.rate for key, value in rates.items() if isinstance(value, float)},
    }


def _crowd(contender: str, seconds: float) -> Sample:
    """Each of the 256 connections has one write of 64 KiB in flight."""
    with Lab(2, 1, rate="50M", queue=Queue(limit=64_000)) as lab:
        workload = Workload(64 * KIB, depth=32, working_set=2 * MIB, once=True)
        flow = Flow(Writes(connections=32), workload, lab.hosts[:1] * 8, lab.hosts[1])
        with connected(flow) as traffic:
            began = traffic.start(0)
            logs = traffic.wait()
        return {"time": max(float(log.completions[-1]) for log in logs) - began}


def _far_plane(contender: str, seconds: float) -> Sample:
    transport = Writes({"interfaces": "p0"}) if contender == "mrc-near-plane" else Writes()
    with Lab(2, 2, rate=["500M", "10M"]) as lab, lab.planes[1].delay(0.01) as fault:
        with connected(Flow(transport, Workload(MIB, depth=1), lab.hosts[:1], lab.hosts[1])) as traffic:
            traffic.start(seconds)
            [log] = traffic.wait()
        if contender == "mrc":
            prove(fault)
        return {"mean": float(np.mean(log.gaps()))}


def _small_failover(contender: str, seconds: float) -> Sample:
    with Lab.reference() as lab, connected(one_flow(lab, contender, Workload(64 * KIB, 16))) as traffic:
        cut = traffic.start(0.8 + seconds) + 0.8
        sleep_until(cut)
        with lab.planes[2].black_hole() as fault:
            time.sleep(seconds)
        prove(fault)
        [log] = traffic.wait()
        return {"pause": float(log.gaps(cut).max())}


def _case(
    name: str, title: str, conditions: Conditions, *figures: Figure, warm_up: float = 2, seconds: float = 3
) -> Case:
    run = partial(_shares, conditions=conditions, warm_up=warm_up)
    return Case(name, title, "congestion", run, ("mrc", *PEERS), figures, seconds)


def _goodput(target: float) -> Figure:
    return Figure("rate", "Goodput, share of the link", SHARE, Target(target))


CASES = [
    _case(
        "both-ways",
        "bulk in both directions, 200 Mb/s, 50 ms",
        Conditions(200e6, 0.05, 1_000_000, against="same"),
        _goodput(0.85),
        Figure("against", "The other way", SHARE, Target(0.85)),
    ),
    _case(
        "busy-return",
        "CUBIC fills 160 ms of queue on the way back, 100 Mb/s",
        Conditions(100e6, 0.01, 2_000_000, against="tcp-cubic"),
        _goodput(0.88),
        warm_up=3,
    ),
    _case(
        "jitter",
        "0 to 15 ms of jitter on 20 ms, 100 Mb/s",
        Conditions(100e6, 0.02, jitter=0.015),
        _goodput(0.9),
    ),
    _case(
        "beside-cubic-deep",
        "160 ms of queue shared with CUBIC, 100 Mb/s",
        Conditions(100e6, 0.001, 2_000_000, beside="tcp-cubic"),
        _goodput(0.3),
        Figure("beside", "Share left to the TCP flow", SHARE, Target(0.3)),
        warm_up=3,
        seconds=8,
    ),
    Case(
        "packet-policer",
        "6,000 packets a second, which at MTU 1500 hold 49 Mb/s of mrc's data",
        "congestion",
        partial(measure, conditions=Conditions(1e9, mtu=1500, packet_policer=6000), warm_up=1.5),
        ("mrc", *PEERS),
        (Figure("rate", "Goodput", RATE, Target(0.8 * 6000 * 1024 * 8)), resent_figure(0.1)),
        seconds=3,
    ),
    Case(
        "crowd",
        "256 connections write 16 MiB through 50 Mb/s and a queue of 64 kB",
        "congestion",
        _crowd,
        ("mrc",),
        (Figure("time", "Time; the link needs 2.7 s", TIME, Target(5.4)),),
    ),
    Case(
        "far-plane",
        "one 1 MiB write at a time on 500 Mb/s, with a second plane of 10 Mb/s and 20 ms",
        "congestion",
        _far_plane,
        ("mrc", "mrc-near-plane"),
        (Figure("mean", "Mean time of a write", TIME, Target(1.05, of=("mrc-near-plane",))),),
        seconds=2,
    ),
    Case(
        "failover-small",
        "a plane goes silent under 16 writes of 64 KiB",
        "failures",
        _small_failover,
        ("mrc", "mptcp"),
        (Figure("pause", "Longest pause between completions", TIME, Target(0.025, of=("mptcp",))),),
        seconds=0.6,
    ),
]
