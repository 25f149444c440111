"""Scenarios in which a fault has ended, and must leave no lasting mark on the rate."""

from collections.abc import Callable
from functools import partial

from mrc._tools.sim._congestion import path
from mrc._tools.sim._faults import Fault
from mrc._tools.sim._figures import Figure, Outcome, goodput, stream
from mrc._tools.sim._run import Result, simulate
from mrc._tools.sim._traffic import ENDLESS, Flow


def _after_outage(seed: int, *, at: float, lasts: float, paths: int, target: float) -> Outcome:
    """The only plane loses a whole window, as it would to a policer or a tiny buffer."""
    network, fault = path(500e6, 0.005, 512_000, paths=paths), Fault("silent", plane=0, at=at, lasts=lasts)
    result = simulate(network, [stream()], [fault], duration=at + 0.7, seed=seed)
    figure = goodput("goodput after", result, (at + 0.2, at + 0.7), network.link_goodput, target)
    return Outcome(result, [figure], ["black_holed"])


def _plane_recovers(
    seed: int, fault: Fault, *, size: int, target: float, evidence: str, runs: int = 1
) -> Outcome:
    """Each write is too short for a plane that seems slow to be given a part of it."""
    network = path(500e6, 1e-4, 512_000, planes=2)
    flows = [Flow(0, 1, size, ENDLESS)]

    def share(result: Result) -> float:
        return float(result.goodputs(4.5, 5)[0] / result.goodputs(0.1, 0.2)[0])

    worst = min(
        (simulate(network, flows, [fault], duration=5, seed=seed + run) for run in range(runs)), key=share
    )
    return Outcome(worst, [Figure("goodput, of that before", share(worst), "share", target)], [evidence])


def _plane_stumbles(seed: int) -> Outcome:
    """Now and then its packets are held up for longer than a whole write takes."""
    network = path(500e6, 1e-4, 512_000, planes=2)
    fault = Fault("reorder", 1, plane=0, at=0.2, lasts=0.001, every=0.4, by=0.03)
    result = simulate(network, [Flow(0, 1, 256 << 10, ENDLESS)], [fault], duration=3, seed=seed)
    return Outcome(
        result, [goodput("goodput", result, (1, 3), 2 * network.link_goodput, 0.75)], ["reordered"]
    )


SCENARIOS: dict[str, Callable[[int], Outcome]] = {
    "after-outage": partial(_after_outage, at=0.3, lasts=0.005, paths=128, target=0.88),
    "outage-at-start": partial(_after_outage, at=1e-9, lasts=0.02, paths=1, target=0.8),
    "plane-stumbles": _plane_stumbles,
    "plane-recovers": partial(
        _plane_recovers,
        fault=Fault("loss", 0.4, plane=0, at=0.2, lasts=0.3),
        size=64 << 10,
        target=0.9,
        evidence="lost",
        runs=12,
    ),
    "plane-blinks": partial(
        _plane_recovers,
        fault=Fault("silent", plane=0, at=0.2, lasts=0.006),
        size=64 << 10,
        target=0.68,
        evidence="black_holed",
    ),
}
