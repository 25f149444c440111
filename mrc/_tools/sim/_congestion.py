"""Scenarios on networks unlike the reference fabric: long, jittery, policed, shared or crowded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mrc._tools.sim._faults import Fault
from mrc._tools.sim._figures import MIB, Figure, Outcome, averaged, goodput, resends, stream
from mrc._tools.sim._network import Network, cluster, reference
from mrc._tools.sim._run import simulate
from mrc._tools.sim._traffic import ENDLESS, Flow, Rival, ideal_time, incast


def path(rate: float, rtt: float, queue: int, hosts: int = 2, **changes: Any) -> Network:
    """One plane whose only bottleneck is the port into each host. Unlike the lab's, it passes no bursts."""
    settings = {"planes": 1, "bucket": 0, "nic_rate": max(4e9, 4 * rate), **changes}
    return reference(hosts, rate=rate, link_delay=rtt / 4, queue=queue, **settings)


def _alone(
    seed: int,
    network: Network,
    *faults: Fault,
    span: tuple[float, float] = (2, 5),
    resent: float = 0.03,
    target: float = 0.9,
    capacity: float | None = None,
    depth: int = 64,
    evidence: Sequence[str] = (),
) -> Outcome:
    result = simulate(network, [stream(depth=depth)], faults, duration=span[1], seed=seed)
    figures = [
        goodput("goodput", result, span, capacity or network.link_goodput, target),
        resends(result, resent),
    ]
    return Outcome(result, figures, evidence)


def _on(network: Network, *faults: Fault, **settings: Any) -> Callable[[int], Outcome]:
    return lambda seed: _alone(seed, network, *faults, **settings)


def _short_queue(seed: int) -> Outcome:
    """A buffer of 160 ms is left nearly empty, also by a flow that comes late and never saw it so."""
    network = path(100e6, 0.001, 2_000_000, 3)
    result = simulate(network, [stream(0, 2), stream(1, 2, start=1)], duration=4, seed=seed)
    rates = result.goodputs(2, 4) / network.link_goodput
    figures = [
        Figure("the slower flow", rates.min(), "share", 0.4),
        Figure("both", rates.sum(), "share", 0.95),
        Figure("RTT", max(flow.plane_rtts[0] for flow in result.flows), "seconds", at_most=0.008),
        resends(result, 0),
    ]
    return Outcome(result, figures)


def _both_ways(seed: int, *, back: float = 200e6) -> Outcome:
    network, faults = path(200e6, 0.05, 1_000_000), [Fault("rate", back, host=0, direction="down")]
    result = simulate(network, [stream(0, 1), stream(1, 0, start=1)], faults, duration=6, seed=seed)
    out, home = result.goodputs(3, 6)
    return Outcome(
        result, [Figure("out", out / 200e6, "share", 0.9), Figure("back", home / back, "share", 0.85)]
    )


def _both_ways_slow(seed: int) -> Outcome:
    """A token bucket passes the first window at a thousand times the link's rate."""
    network = path(1.8e6, 1e-4, 30_000, mtu=1500, bucket=128 << 10)
    flows = [Flow(source, 1 - source, 16 << 10, ENDLESS, 16) for source in (0, 1)]
    result = simulate(network, flows, duration=20, seed=seed)
    slower = Figure("the slower way", result.goodputs(4, 20).min() / network.link_goodput, "share", 0.92)
    return Outcome(result, [slower, resends(result, 0.2)])


def _busy_return(seed: int) -> Outcome:
    """TCP keeps a queue of up to 160 ms on the way back."""
    network = path(100e6, 0.01, 2_000_000)
    result = simulate(network, [stream()], rivals=[Rival(1, 0, start=1)], duration=8, seed=seed)
    own, rival = result.goodputs(3, 8) / network.link_goodput
    return Outcome(result, [Figure("goodput", own, "share", 0.92), Figure("TCP's", rival, "share", 0.8)])


def _beside_cubic(
    seed: int, network: Network, *, own_start: float = 0, rivals: int = 1, span: tuple[float, float] = (3, 11)
) -> Outcome:
    others = [Rival(1, 2, start=0.5 + 0.1 * number) for number in range(rivals)]
    result = simulate(network, [stream(0, 2, start=own_start)], rivals=others, duration=span[1], seed=seed)
    rates, fair = result.goodputs(*span), 1 / (rivals + 1)
    figures = [
        Figure("own share", rates[0] / rates.sum(), "share", 0.75 * fair, min(0.7, 2 * fair)),
        Figure("all together", rates.sum() / network.link_goodput, "share", 0.93),
    ]
    return Outcome(result, figures, ["queue_drops"])


def _beside_bbr(
    seed: int, network: Network, *, span: tuple[float, float] = (4, 12), share: float = 0.45
) -> Outcome:
    result = simulate(network, [stream()], rivals=[Rival(0, 1, bbr=True)], duration=span[1], seed=seed)
    own, rival = result.goodputs(*span) / network.link_goodput
    figures = [Figure("own share", own, "share", share), Figure("BBR's", rival, "share", 0.42)]
    return Outcome(result, figures, ["queue_drops"])


def _one_spine(count: int, rate: float, queue: int, **changes: Any) -> tuple[Network, list[Flow]]:
    """No two flows share a host, so each could take the others for rivals."""
    shape = {"planes": 1, "hosts_per_leaf": count, "spines": 1, "bucket": 0, **changes}
    network = reference(2 * count, rate=4 * rate, uplink_rate=rate, queue=queue, **shape)
    return network, [stream(number, number + count) for number in range(count)]


def _shared_spine(seed: int, *, count: int, queue: int, resent: float) -> Outcome:
    result = simulate(*_one_spine(count, 200e6, queue), duration=4, seed=seed)
    together = Figure("all together", result.goodputs(1, 4).sum() / 200e6, "share", 0.93)
    return Outcome(result, [together, resends(result, resent)], ["queue_drops"])


def _lossy_shared_spine(seed: int) -> Outcome:
    """Random loss behind a queue looks like a full buffer, but this one has room for 1.6 s."""
    network, flows = _one_spine(4, 20e6, 4_000_000, link_delay=0.008)
    result = simulate(network, flows, [Fault("loss", 0.06)], duration=30, seed=seed)
    return Outcome(result, [resends(result, 0.115)], ["lost"])


def _rival_leaves(seed: int) -> Outcome:
    network = path(100e6, 0.001, 2_000_000, 3)
    result = simulate(network, [stream(0, 2)], rivals=[Rival(1, 2, start=0.5, end=3)], duration=6, seed=seed)
    figures = [
        Figure("goodput after", result.goodputs(3.5, 6)[0] / network.link_goodput, "share", 0.95),
        Figure("RTT at the end", result.flows[0].plane_rtts[0], "seconds", at_most=0.008),
    ]
    return Outcome(result, figures, ["queue_drops"])


def _crowd(seed: int) -> Outcome:
    """256 connections share a port that holds 15 packets."""
    network = reference(9, planes=1, rate=50e6, queue=64_000, nic_rate=4e9)
    flows = [Flow(number % 8, 8, 64 << 10) for number in range(256)]
    result = simulate(network, flows, duration=10, seed=seed)
    figures = [
        Figure("time, of the ideal", result.elapsed / ideal_time(network, flows), "number", at_most=2),
        Figure(
            "probes per packet placed",
            sum(flow.probes_sent for flow in result.flows) / 4096,
            "number",
            at_most=6,
        ),
    ]
    return Outcome(result, figures, ["queue_drops"])


def _cluster_incast(seed: int) -> Outcome:
    network = cluster(256, planes=1)
    flows = [Flow(source, target, 256 << 10) for source, target in incast(256)]
    result = simulate(network, flows, duration=0.012, seed=seed)
    return Outcome(
        result, [Figure("the last flow ends", result.elapsed, "seconds", at_most=0.0074)], ["trimmed"]
    )


def _lagging_plane(seed: int, *, size: int, delay: float) -> Outcome:
    """One write at a time, with a second plane at a fiftieth of the rate and without it."""
    faults = [Fault("rate", 10e6, plane=1), Fault("delay", delay / 2, plane=1)]
    times = []
    for planes in 1, 2:
        result = simulate(
            path(500e6, 8e-6, 512_000, planes=planes),
            [Flow(0, 1, size, (64 * MIB) // size)],
            faults[: 2 * planes - 2],
            seed=seed,
        )
        times.append(float(np.mean((result.write_ends - result.write_starts)[5:])))
    return Outcome(
        result, [Figure("time of a write, of that without it", times[1] / times[0], "number", at_most=1.05)]
    )


def _failover(seed: int, *, target_delay: float) -> Outcome:
    network, fault = reference(queue_target=target_delay), Fault("silent", plane=0, at=0.3)
    result = simulate(network, [Flow(0, 1, 64 << 10, ENDLESS, 16)], [fault], duration=0.5, seed=seed)
    pause = Figure("longest pause between completions", result.longest_pause(0.3), "seconds", at_most=0.0056)
    return Outcome(result, [pause], ["black_holed"])


def _failover_far(seed: int) -> Outcome:
    """One write at a time, so that each one that tries the dead plane waits for a timeout."""
    network, fault = reference(planes=2, link_delay=0.001), Fault("silent", plane=0, at=0.2)
    result = simulate(network, [Flow(0, 1, 16 << 10, ENDLESS)], [fault], duration=0.3, seed=seed)
    before = result.goodputs(0.1, 0.2)[0]
    return Outcome(
        result, [goodput("goodput, of that before", result, (0.2, 0.3), before, 0.7)], ["black_holed"]
    )


def _plane_slows(seed: int) -> Outcome:
    """What it has queued would now take seconds."""
    network = path(20e6, 0.1, 200_000, planes=2, bucket=128 << 10)
    fault = Fault("rate", 600e3, plane=1, at=1)
    result = simulate(network, [Flow(0, 1, 256 << 10, ENDLESS, 4)], [fault], duration=4, seed=seed)
    return Outcome(result, [goodput("goodput, of one plane", result, (0, 4), network.link_goodput, 0.9)])


def _slow_plane_joins(seed: int) -> Outcome:
    """A whole first window would overflow its queue."""
    faults = [Fault("rate", 540e3, plane=1), Fault("silent", plane=1, lasts=0.5)]
    network = path(6e6, 4e-4, 60_000, planes=2)
    result = simulate(network, [Flow(0, 1, 256 << 10, ENDLESS)], faults, duration=3, seed=seed)
    return Outcome(result, [resends(result, 0.07)], ["black_holed"])


def _lossy_planes(seed: int) -> Outcome:
    """A run of bad luck must not pass for a policer for long."""
    faults = [Fault("loss", 0.2), Fault("rate", 20e6, plane=1)]
    result = simulate(reference(planes=2, rate=100e6), [stream()], faults, duration=2, seed=seed)
    return Outcome(
        result, [goodput("goodput, of what arrives", result, (0.5, 2), 0.8 * 120e6, 0.9)], ["lost"]
    )


def _rate_falls(seed: int) -> Outcome:
    """To a tenth, so that the window is ten times what the path holds."""
    network = path(40e6, 0.02, 200_000, bucket=128 << 10)
    result = simulate(network, [stream()], [Fault("rate", 4e6, at=1.2)], duration=4.4, seed=seed)
    return Outcome(result, [Figure("RTT at the end", result.flows[0].plane_rtts[0], "seconds", at_most=0.1)])


def _bbr_arrives(seed: int) -> Outcome:
    """It builds a queue far beyond any of mrc's, which shows the rival in half of the usual drains."""
    network = path(10e6, 0.002, 200_000)
    result = simulate(network, [stream()], rivals=[Rival(0, 1, bbr=True, start=1)], duration=6, seed=seed)
    return Outcome(
        result, [Figure("own share", result.goodputs(2, 6)[0] / network.link_goodput, "share", 0.45)]
    )


def _tiny_buffer(seed: int) -> Outcome:
    """Each write starts with an open window, and the buffer holds four packets."""
    network = path(40e6, 0.05, 20_000, bucket=128 << 10)
    result = simulate(network, [stream(depth=1)], duration=3, seed=seed)
    return Outcome(
        result, [goodput("goodput", result, (1.5, 3), network.link_goodput, 0.75)], ["queue_drops"]
    )


def _jitter(seconds: float) -> Fault:
    return Fault("reorder", 1, host=0, direction="up", by=seconds)


_DEEP = path(100e6, 0.001, 2_000_000, 3)

SCENARIOS: dict[str, Callable[[int], Outcome]] = {
    "slow-link": _on(path(1e6, 0.04, 30_000, mtu=1500), span=(5, 20), resent=0.1),
    "rtt-600ms": _on(path(50e6, 0.6, 2_000_000, mtu=1500), span=(10, 20), resent=0.1),
    "shallow-buffer": _on(path(200e6, 0.04, 60_000), resent=0.05, evidence=["queue_drops"]),
    "lossy-long": _on(
        path(100e6, 0.05, 600_000), Fault("loss", 0.05), resent=0.08, target=0.88, evidence=["lost"]
    ),
    "loss-sets-in": _on(
        path(500e6, 1e-4, 512_000),
        Fault("loss", 0.15, at=0.5),
        span=(0.6, 1.5),
        resent=0.15,
        target=0.78,
        evidence=["lost"],
    ),
    "loss-20-sets-in": averaged(
        _on(
            path(100e6, 0.001, 512_000),
            Fault("loss", 0.2, at=0.5),
            span=(0.5, 1.5),
            target=0.69,
            resent=0.2,
            evidence=["lost"],
        ),
        16,
    ),
    "lossy-planes": averaged(_lossy_planes, 16),
    "tiny-buffer": averaged(_tiny_buffer, 4),
    "route-grows-busy": _on(path(100e6, 0.002, 512_000), Fault("delay", 0.015, at=1), span=(3, 6)),
    "rate-falls": averaged(_rate_falls, 4),
    "rate-rises": _on(path(200e6, 0.02, 500_000), Fault("rate", 10e6, lasts=2), span=(2.7, 4)),
    "short-queue": _short_queue,
    "both-ways": _both_ways,
    "both-ways-unequal": partial(_both_ways, back=20e6),
    "busy-return": _busy_return,
    "jitter-short": _on(path(100e6, 0.001, 512_000), _jitter(0.007), evidence=["reordered"]),
    "jitter-long": _on(path(100e6, 0.02, 512_000), _jitter(0.015), evidence=["reordered"]),
    "jitter-sets-in": averaged(
        _on(
            path(20e6, 0.07, 400_000),
            Fault("reorder", 0.6, host=0, direction="up", by=0.3, at=0.5),
            span=(0.5, 1.9),
            target=0.75,
            resent=0.05,
            evidence=["reordered"],
        ),
        4,
    ),
    "beside-cubic": partial(_beside_cubic, network=_DEEP),
    "beside-cubic-late": partial(_beside_cubic, network=_DEEP, own_start=2, span=(5, 13)),
    "beside-cubic-long": partial(_beside_cubic, network=path(100e6, 0.04, 500_000, 3, mtu=1500)),
    "beside-cubic-shallow": partial(_beside_cubic, network=path(500e6, 1e-4, 512_000, 3), span=(1, 3)),
    "beside-four-cubics": partial(_beside_cubic, network=path(100e6, 0.01, 500_000, 3), rivals=4),
    "beside-bbr": partial(_beside_bbr, network=path(46e6, 0.025, 72_000)),
    "beside-bbr-slow": partial(_beside_bbr, network=path(2e6, 2e-4, 30_000, mtu=1500)),
    "beside-bbr-long": partial(_beside_bbr, network=path(48e6, 0.16, 1_600_000, mtu=1500), span=(8, 16)),
    "beside-bbr-shallow": averaged(
        partial(_beside_bbr, network=path(9e6, 0.16, 32_000, mtu=1500), span=(8, 20), share=0.08), 8
    ),
    "bbr-arrives": _bbr_arrives,
    "shallow-spine": partial(_shared_spine, count=4, queue=60_000, resent=0.2),
    "shallow-spine-crowded": partial(_shared_spine, count=8, queue=100_000, resent=0.27),
    "deep-spine-lossy": averaged(_lossy_shared_spine, 16),
    "both-ways-slow": _both_ways_slow,
    "policer-slow": _on(
        path(4e6, 4e-4, 72_000),
        Fault("police", 1.4e6),
        span=(5, 60),
        capacity=1.35e6,
        resent=0.15,
        evidence=["policed"],
    ),
    "policer-after-queue": _on(
        path(2.8e6, 1e-4, 30_000, mtu=1500),
        Fault("police", 2e6),
        span=(5, 40),
        capacity=1.85e6,
        resent=0.22,
        evidence=["policed"],
    ),
    "cubic-leaves": _rival_leaves,
    "packet-policer": _on(
        path(4e9, 2e-5, 512_000, mtu=1500),
        Fault("police-packets", 6000, host=1, direction="down"),
        capacity=6000 * 1024 * 8,
        resent=0.1,
        evidence=["policed"],
    ),
    "policer-long": _on(
        path(1e9, 0.04, 512_000),
        Fault("police", 50e6),
        span=(2, 10),
        capacity=49e6,
        resent=0.1,
        evidence=["policed"],
    ),
    "crowd": _crowd,
    "incast-255": _cluster_incast,
    "far-plane": partial(_lagging_plane, size=MIB, delay=0.02),
    "far-plane-large": partial(_lagging_plane, size=4 * MIB, delay=0.02),
    "slow-plane": partial(_lagging_plane, size=MIB // 4, delay=0),
    "slow-plane-bursts": _on(
        path(10e6, 0.001, 72_000, planes=2, bucket=128 << 10),
        Fault("rate", 400e3, plane=1),
        depth=1,
        span=(0, 5),
        resent=0.18,
    ),
    "plane-slows": _plane_slows,
    "slow-plane-joins": _slow_plane_joins,
    "marks-long": _on(
        path(100e6, 0.05, 2_000_000, ecn=(30_000, 150_000)), target=0.85, resent=0, evidence=["marked"]
    ),
    "failover": partial(_failover, target_delay=0.002),
    "failover-far": _failover_far,
    "failover-long-target": partial(_failover, target_delay=0.05),
}
