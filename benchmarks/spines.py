"""Four flows across one leaf-spine plane, whose four spines have just enough room for them all."""

from collections.abc import Callable
from functools import partial

from benchmarks.case import SHARE, Case, Figure, Sample, Target
from benchmarks.contenders import TRANSPORTS
from benchmarks.fabric import REFERENCE, WARM_UP, capacity, prove, resent, resent_figure, steady_rates
from benchmarks.traffic import Flow, connected
from benchmarks.workers import sleep_until
from mrc.lab import Fault, Lab, LeafSpine, Spine

_SPINES = 4


def _lab() -> Lab:
    return Lab(hosts=2 * _SPINES, planes=1, fabric=LeafSpine(leaves=2, spines=_SPINES))


def _flows(lab: Lab, contender: str) -> list[Flow]:
    pairs = zip(lab.hosts[:_SPINES], lab.hosts[_SPINES:], strict=True)
    return [Flow(TRANSPORTS[contender], REFERENCE, [near], far) for near, far in pairs]


def _collisions(contender: str, seconds: float) -> Sample:
    with _lab() as lab, connected(*_flows(lab, contender)) as traffic:
        rates, logs = steady_rates(traffic, seconds)
        return {"slowest": min(rates) / capacity(lab), **resent(logs)}


def _bad_spine(contender: str, seconds: float, *, strike: Callable[[Spine, float], Fault]) -> Sample:
    """The fault hits the busiest spine, since single-path flows may leave some unused."""
    with _lab() as lab, connected(*_flows(lab, contender)) as traffic:
        begin = traffic.start(WARM_UP + seconds) + WARM_UP
        sleep_until(begin)
        with strike(max(lab.planes[0].spines, key=lambda spine: spine.counters().tx_bytes), seconds) as fault:
            sleep_until(begin + seconds)
        prove(fault)
        logs = traffic.wait()
        total = sum(log.rate(begin, begin + seconds) for log in logs)
        return {"left": total / (capacity(lab) * (_SPINES - 1)), **resent(logs)}


_STRIKES: list[tuple[str, str, Callable[[Spine, float], Fault]]] = [
    ("spine-loss", "one spine drops 20%", lambda spine, _: spine.drop(0.2)),
    ("spine-flap", "one spine is silent for 0.2 s in every 0.4 s", lambda spine, _: spine.flap(0.2, 0.2)),
    ("spine-reboot", "one spine loses its links, then forwards nothing", Spine.reboot),
]

CASES = [
    Case(
        "ecmp",
        "no faults",
        "spines",
        _collisions,
        ("mrc", "mrc-one-path", "tcp-bbr"),
        (Figure("slowest", "The slowest flow, of a fair share", SHARE, Target(0.85)), resent_figure()),
    ),
    *(
        Case(
            name,
            title,
            "spines",
            partial(_bad_spine, strike=strike),
            ("mrc", "tcp-bbr"),
            (Figure("left", "Goodput, share of the other three", SHARE, Target(0.85)), resent_figure()),
            seconds=1.2,
        )
        for name, title, strike in _STRIKES
    ),
]
