"""Congestion and failure on a model of the reference fabric, each with the targets that it must meet."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mrc._tools.sim import _aftermath, _congestion, _hosts
from mrc._tools.sim._faults import Fault
from mrc._tools.sim._figures import MIB, Figure, Outcome, averaged, goodput, resends, stream
from mrc._tools.sim._network import Network, reference
from mrc._tools.sim._run import simulate
from mrc._tools.sim._traffic import Flow

_WARM_UP = 0.3
_CUT = 0.5
_ECN = (30_000, 150_000)


def _steady(
    seed: int,
    *,
    target: float,
    resent: float,
    faults: Sequence[Fault] = (),
    evidence: Sequence[str] = (),
    capacity: float = 2e9,
    warm_up: float = _WARM_UP,
    depth: int = 16,
    **changes: Any,
) -> Outcome:
    end = warm_up + 0.7
    result = simulate(reference(**changes), [stream(depth=depth)], faults, duration=end, seed=seed)
    figures = [goodput("goodput", result, (warm_up, end), capacity, target), resends(result, resent)]
    return Outcome(result, figures, evidence)


def _tail(seed: int) -> Outcome:
    result = simulate(reference(), [Flow(0, 1, 64 << 10, 3000)], [Fault("loss", 0.01)], duration=5, seed=seed)
    times = result.write_ends - result.write_starts
    figures = [
        Figure("writes completed", len(times), "number", 3000),
        Figure("time of a write, p50", float(np.median(times)), "seconds"),
        Figure("time of a write, p99", float(np.quantile(times, 0.99)), "seconds", at_most=0.005),
    ]
    return Outcome(result, figures, ["lost"])


def _outage(
    seed: int, *, pause: float = 0.025, kind: str = "silent", early: bool = False, **where: Any
) -> Outcome:
    """One plane of four is lost for a while. The pause allowed is a tenth of MPTCP's shortest."""
    healed = _CUT + 0.6
    fault = Fault(kind, lasts=healed, **where) if early else Fault(kind, at=_CUT, lasts=0.6, **where)
    result = simulate(reference(), [stream()], [fault], duration=healed + 1, seed=seed)
    figures = [
        Figure("longest pause between completions", result.longest_pause(_CUT), "seconds", at_most=pause),
        goodput("goodput of what is left", result, (_CUT + 0.1, healed), 1.5e9, 0.9),
        goodput("goodput 0.8 to 1 s after healing", result, (healed + 0.8, healed + 1), 2e9, 0.9),
    ]
    if kind == "silent":
        return Outcome(result, figures, ["black_holed"])
    least = min(result.flows[0].plane_bytes) / max(result.flows[0].plane_bytes)
    return Outcome(result, [*figures, Figure("its plane's bytes, of another's", least, "share", at_most=0.8)])


def _incast(seed: int, *, count: int = 7, evidence: Sequence[str] = (), **changes: Any) -> Outcome:
    """The bystander leaves one of the senders for a host that nobody else talks to."""
    flows = [*(stream(source, count) for source in range(count)), stream(0, count + 1)]
    result = simulate(reference(count + 2, rate=250e6, **changes), flows, duration=2.5, seed=seed)
    rates = result.goodputs(0.5, 2.5)
    crowd, senders = rates[:-1], result.flows[:-1]
    resent = sum(flow.packets_resent for flow in senders) / sum(flow.packets_sent for flow in senders)
    figures = [
        Figure("goodput into the crowded host", crowd.sum() / 1e9, "share", 0.85),
        Figure("Jain's fairness index", crowd.sum() ** 2 / (len(crowd) * (crowd**2).sum()), "number", 0.95),
        Figure("packets resent", resent, "share", at_most=0.03),
        Figure("the bystander, of what its link has left", rates[-1] / (1e9 - crowd[0]), "share", 0.9),
    ]
    return Outcome(result, figures, evidence)


def _four_spines() -> tuple[Network, list[Flow]]:
    """One plane, in which four flows from one leaf to another can just fill the four spines."""
    network = reference(8, planes=1, hosts_per_leaf=4, spines=4, rate=2e9, uplink_rate=500e6)
    return network, [stream(source, source + 4) for source in range(4)]


def _ecmp(seed: int) -> Outcome:
    result = simulate(*_four_spines(), duration=3.5, seed=seed)
    slowest = Figure("slowest flow, of a fair share", result.goodputs(0.5, 3.5).min() / 500e6, "share", 0.85)
    return Outcome(result, [slowest, resends(result, 0.03)])


def _bad_spine(seed: int, *, fault: Fault, evidence: str) -> Outcome:
    result = simulate(*_four_spines(), [fault], duration=_CUT + 1, seed=seed)
    return Outcome(
        result, [goodput("goodput of what is left", result, (_CUT, _CUT + 1), 1.5e9, 0.85)], [evidence]
    )


def _spines_die(
    seed: int, *, dead: int, spines: int = 4, rate: float = 500e6, within: float = 1, target: float = 0.8
) -> Outcome:
    """Half of the packets or more vanish, and as many of the answers. That is no reason to slow down."""
    network = reference(2, planes=1, hosts_per_leaf=1, spines=spines, rate=rate)
    faults = [Fault("silent", spine=spine, at=_CUT) for spine in range(dead)]
    result = simulate(network, [stream()], faults, duration=_CUT + within, seed=seed)
    return Outcome(result, [goodput("goodput", result, (_CUT, _CUT + within), rate, target)], ["black_holed"])


def _blackout(seed: int) -> Outcome:
    healed = 3.1
    flow = Flow(0, 1, MIB, 64, 16)
    result = simulate(reference(), [flow], [Fault("silent", at=0.1, lasts=3)], duration=6, seed=seed)
    figures = [
        Figure("MiB delivered", result.flows[0].completed, "number", 64),
        Figure("from healing to the last byte", result.elapsed - healed, "seconds", 0, 1.2),
    ]
    return Outcome(result, figures, ["black_holed"])


def _paused(seed: int, *, host: int) -> Outcome:
    """A process that stands still is neither congestion nor a dead path."""
    resumed = _CUT + 0.1
    fault = Fault("pause", host=host, at=_CUT, lasts=0.1)
    result = simulate(reference(), [stream()], [fault], duration=resumed + 0.1, seed=seed)
    figures = [
        goodput("goodput in the 0.1 s after", result, (resumed, resumed + 0.1), 2e9, 0.9),
        Figure("paths retired", result.flows[0].retired_paths, "number", at_most=0),
        resends(result, 0.01),
    ]
    return Outcome(result, figures, ["waited_for_pause"])


def _longer_route(seed: int, *, added: float) -> Outcome:
    """Delay that no smaller window removes must not be taken for a queue for good."""
    fault = Fault("delay", added / 2, at=_WARM_UP)
    result = simulate(reference(), [stream(depth=32)], [fault], duration=3, seed=seed)
    figures = [
        Figure("RTT", min(result.flows[0].plane_rtts), "seconds", added),
        goodput("goodput from 2 s on", result, (2, 3), 2e9, 0.85),
    ]
    return Outcome(result, figures)


def _round_trip(seconds: float) -> Callable[[int], Outcome]:
    """No ECN. The longest needs more in flight than the usual 16 MiB, and a second to get there."""
    wake = min(seconds / 6, 25e-6)
    delay = (seconds - 3 * wake) / 4
    return partial(
        _steady, target=0.85, resent=0.03, link_delay=delay, wake=wake, depth=32, warm_up=0.3 + 20 * seconds
    )


def _lossy(share: float, target: float) -> Callable[[int], Outcome]:
    return partial(
        _steady, target=target, resent=1.5 * share, faults=[Fault("loss", share)], evidence=["lost"]
    )


SCENARIOS: dict[str, Callable[[int], Outcome]] = {
    "clean": partial(_steady, target=0.94, resent=0.01),
    "loss-1": _lossy(0.01, 0.9),
    "loss-5": _lossy(0.05, 0.8),
    "tail": _tail,
    "silent-dialled": partial(_outage, plane=0),
    "silent-other": partial(_outage, plane=2),
    "silent-outbound": partial(_outage, plane=1, host=0, direction="up"),
    "silent-inbound": partial(_outage, plane=1, host=0, direction="down"),
    "silent-at-connect": partial(_outage, plane=0, early=True),
    "link-down": partial(_outage, kind="down", plane=0, host=0, pause=0.015),
    "peer-link-down": partial(_outage, kind="down", plane=0, host=1),
    "unequal": partial(_steady, target=0.85, resent=0.03, capacity=1.55e9, faults=[Fault("rate", 50e6, 3)]),
    "unequal-delay": partial(_steady, target=0.9, resent=0.01, faults=[Fault("delay", 0.005, 3)]),
    "reordering": partial(
        _steady, target=0.9, resent=0.03, faults=[Fault("reorder", 0.1, by=0.001)], evidence=["reordered"]
    ),
    "incast": _incast,
    "incast-20": partial(_incast, count=20),
    "incast-ecn": partial(_incast, ecn=_ECN, evidence=["marked"]),
    "incast-trim": partial(_incast, ecn=_ECN, trim=True, queue=200_000, evidence=["marked", "trimmed"]),
    "ecmp": _ecmp,
    "spine-lossy": partial(_bad_spine, fault=Fault("loss", 0.2, spine=1, at=_CUT), evidence="lost"),
    "spine-flaps": partial(
        _bad_spine, fault=Fault("silent", spine=1, at=_CUT, lasts=0.1, every=0.2), evidence="black_holed"
    ),
    "spine-reboots": partial(
        _bad_spine, fault=Fault("silent", spine=1, at=_CUT, lasts=0.8), evidence="black_holed"
    ),
    "spines-die": partial(_spines_die, dead=2),
    "one-spine-left": averaged(partial(_spines_die, dead=3, target=0.7), 8),
    "one-spine-of-8-left": averaged(
        partial(_spines_die, dead=7, spines=8, rate=100e6, within=2, target=0.15), 12
    ),
    "blackout": _blackout,
    "paused-sender": partial(_paused, host=0),
    "paused-receiver": partial(_paused, host=1),
    "route-grows-3ms": partial(_longer_route, added=0.003),
    "route-grows-30ms": partial(_longer_route, added=0.03),
    "rtt-20us": _round_trip(20e-6),
    "rtt-1ms": _round_trip(1e-3),
    "rtt-10ms": _round_trip(10e-3),
    "rtt-50ms": _round_trip(50e-3),
    **_congestion.SCENARIOS,
    **_aftermath.SCENARIOS,
    **_hosts.SCENARIOS,
}
