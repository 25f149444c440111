"""Loss, unequal planes, delay and competition, on shaped planes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.case import INDEX, SHARE, TIME, WASTE, Case, Figure, RunFailed, Sample, Target
from benchmarks.contenders import TRANSPORTS
from benchmarks.traffic import KIB, MIB, PORT, Flow, Log, Traffic, Workload, connected
from mrc.lab import Fault, Lab

REFERENCE = Workload(MIB, depth=16)
WARM_UP = 0.5  # MPTCP can stall for a retransmission timeout as it starts.
UNEQUAL = ("500M", "500M", "500M", "50M")
EVERY_PEER = ("mrc", "mptcp", "tcp-striped", "tcp-bbr")


def one_flow(lab: Lab, contender: str, workload: Workload = REFERENCE) -> Flow:
    return Flow(TRANSPORTS[contender], workload, lab.hosts[:1], lab.hosts[-1])


def capacity(lab: Lab) -> float:
    """Bits per second into one host."""
    return sum(plane.rate or 0 for plane in lab.planes)


def prove(fault: Fault) -> None:
    if not fault.packets:
        raise RunFailed(f"{fault.name} hit no packet")


def resent(logs: Sequence[Log]) -> Sample:
    """The share of data packets that were repeats, for contenders that count them."""
    if not logs[0].counters:
        return {}
    return {"resent": sum(log.counters["resent"] for log in logs) / sum(log.counters["sent"] for log in logs)}


def steady_rates(traffic: Traffic, seconds: float, warm_up: float = WARM_UP) -> tuple[list[float], list[Log]]:
    begin = traffic.start(warm_up + seconds) + warm_up
    logs = traffic.wait()
    return [log.rate(begin, begin + seconds) for log in logs], logs


def goodput(
    contender: str, seconds: float, *, loss: float = 0, rate: Sequence[str] = "500M", warm_up: float = WARM_UP
) -> Sample:
    with Lab.reference(rate=rate) as lab, connected(one_flow(lab, contender)) as traffic:
        fault = lab.drop(loss) if loss else None
        rates, logs = steady_rates(traffic, seconds, warm_up)
        if fault:
            prove(fault)
        return {"share": rates[0] / capacity(lab), **resent(logs)}


def _tail(contender: str, seconds: float) -> Sample:
    with Lab.reference() as lab, connected(one_flow(lab, contender, Workload(64 * KIB, depth=1))) as traffic:
        fault = lab.drop(0.01)
        traffic.start(seconds)
        [log] = traffic.wait()
        prove(fault)
    return {"p99": float(np.quantile(log.gaps(), 0.99, method="higher")), "p50": float(np.median(log.gaps()))}


def _long_rtt(contender: str, seconds: float) -> Sample:
    with Lab.reference() as lab, lab.delay(0.025) as fault, connected(one_flow(lab, contender)) as traffic:
        rates, logs = steady_rates(traffic, seconds, warm_up=1.0)
        prove(fault)
        if fault.overflows:
            raise RunFailed(f"the lab lost {fault.overflows} packets that it should have delayed")
        return {"share": rates[0] / capacity(lab), **resent(logs)}


def _incast(contender: str, seconds: float) -> Sample:
    """The bystander leaves one of the seven senders for a host that nobody else talks to."""
    with Lab.reference(9, rate="250M") as lab:
        *senders, crowded, quiet = lab.hosts
        transport = TRANSPORTS[contender]
        flows = Flow(transport, REFERENCE, senders, crowded), Flow(transport, REFERENCE, senders[:1], quiet)
        with connected(*flows) as traffic:
            (*rates, bystander), logs = steady_rates(traffic, seconds)
        return {
            "share": sum(rates) / capacity(lab),
            "jain": sum(rates) ** 2 / (len(rates) * sum(rate**2 for rate in rates)),
            "bystander": bystander / (capacity(lab) - rates[0]),
            **resent(logs[:-1]),
        }


def _sharing(contender: str, seconds: float, *, neighbour: str) -> Sample:
    """One plane, so that the contender has nowhere else to go."""
    with Lab(hosts=3, planes=1) as lab:
        other = Flow(TRANSPORTS[neighbour], REFERENCE, lab.hosts[1:2], lab.hosts[2], PORT + 1)
        with connected(one_flow(lab, contender), other) as traffic:
            (own, left), _ = steady_rates(traffic, seconds)
        return {"left": left / capacity(lab), "own": own / capacity(lab)}


def _share(target: float | None, of: str = "2 Gb/s") -> Figure:
    return Figure("share", f"Goodput, share of {of}", SHARE, Target(target) if target else None)


def resent_figure(target: float | None = None) -> Figure:
    return Figure("resent", "Packets resent", WASTE, Target(target) if target else None)


CASES = [
    Case("clean", "no faults", "fabric", goodput, EVERY_PEER, (_share(0.97), resent_figure(0.01))),
    *(
        Case(
            f"loss-{percent}",
            f"{percent}% loss",
            "fabric",
            partial(goodput, loss=percent / 100),
            EVERY_PEER,
            (_share(target), resent_figure()),
            seconds=1.2,
        )
        for percent, target in [(1, 0.97), (5, 0.97)]
    ),
    Case(
        "tail",
        "1% loss, one 64 KiB write at a time",
        "fabric",
        _tail,
        ("mrc", "mptcp", "tcp-bbr"),
        (Figure("p99", "Time of a write, p99", TIME, Target(0.005)), Figure("p50", "Its median", TIME)),
        seconds=2.0,
    ),
    Case(
        "unequal",
        "planes of 500, 500, 500 and 50 Mb/s",
        "fabric",
        partial(goodput, rate=UNEQUAL, warm_up=1.0),  # MPTCP takes that long to settle.
        EVERY_PEER,
        (_share(0.85, "their sum"), resent_figure()),
    ),
    Case(
        "long-rtt",
        "a round trip of 50 ms",
        "fabric",
        _long_rtt,
        ("mrc", "mptcp", "tcp-striped"),
        (_share(None), resent_figure()),
    ),
    Case(
        "incast",
        "seven senders into one, 250 Mb/s planes",
        "fabric",
        _incast,
        ("mrc", "mptcp", "tcp-striped"),
        (
            _share(0.85, "the link"),
            Figure("jain", "Jain's fairness index", INDEX, Target(0.95)),
            resent_figure(0.03),
            Figure("bystander", "A bystander, of what its link has left", SHARE, Target(0.90)),
        ),
        seconds=2.0,
    ),
    *(
        Case(
            f"beside-{congestion}",
            f"one 500 Mb/s port shared with a TCP {congestion.upper()} flow",
            "fabric",
            partial(_sharing, neighbour=f"tcp-{congestion}"),
            ("mrc", f"tcp-{congestion}"),
            (
                Figure("left", "Share left to the TCP flow", SHARE, Target(0.25)),
                Figure("own", "The contender's own share", SHARE),
            ),
            seconds=1.5,
        )
        for congestion in ("cubic", "bbr")
    ),
]
