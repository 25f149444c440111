"""Scenarios in which the hosts themselves are slow, stand still or have judged a plane wrongly."""

from collections.abc import Callable
from functools import partial

from mrc._tools.sim._faults import Fault
from mrc._tools.sim._figures import MIB, Figure, Outcome, averaged, goodput, resends, stream
from mrc._tools.sim._network import cluster, reference
from mrc._tools.sim._run import simulate
from mrc._tools.sim._traffic import ENDLESS, Flow, incast


def _small_buffer(seed: int, *, senders: int, resent: float) -> Outcome:
    """No queue in the network warns of a receiver that looks only every millisecond or two."""
    network = reference(senders + 1, planes=1, rate=10e9, nic_rate=10e9, wake=1e-3, receive_buffer=600_000)
    result = simulate(
        network, [stream(source, senders) for source in range(senders)], duration=0.4, seed=seed
    )
    moved = Figure("MiB delivered", sum(flow.completed for flow in result.flows), "number", 20)
    return Outcome(result, [moved, resends(result, resent)])


def _both_stand_still(seed: int) -> Outcome:
    """For longer than `peer_timeout`, as in a machine that is suspended. The sender wakes first."""
    faults = [Fault("pause", host=0, at=0.02, lasts=12), Fault("pause", host=1, at=0.01, lasts=12.1)]
    result = simulate(reference(), [Flow(0, 1, MIB, 32, 16)], faults, duration=14, seed=seed)
    return Outcome(
        result, [Figure("MiB delivered", result.flows[0].completed, "number", 32)], ["waited_for_pause"]
    )


def _frozen_peer(seed: int) -> Outcome:
    """500 connections wait for a process that stands still for half a second."""
    network = reference(planes=1, rate=20e9, nic_rate=20e9)
    fault = Fault("pause", host=1, at=0.01, lasts=0.5)
    result = simulate(network, [Flow(0, 1, 8192, ENDLESS)] * 500, [fault], duration=0.53, seed=seed)
    probes = sum(flow.probes_sent for flow in result.flows) / 500
    return Outcome(
        result, [Figure("probes per connection", probes, "number", at_most=5)], ["waited_for_pause"]
    )


def _first_impression(seed: int) -> Outcome:
    """One of two planes is 10 ms farther while the hosts connect, and no longer."""
    fault = Fault("delay", 0.005, plane=1, lasts=0.01)
    result = simulate(reference(planes=2), [Flow(0, 1, 64 << 10, ENDLESS)], [fault], duration=1, seed=seed)
    carried = result.flows[0].plane_bytes
    return Outcome(result, [Figure("its share of the bytes", carried[1] / sum(carried), "share", 0.3)])


def _carrier_lost(seed: int) -> Outcome:
    """What was on its way is sent again at once, since the host knows."""
    faults = [Fault("silent", plane=0, at=0.2995), Fault("down", plane=0, host=0, at=0.3)]
    result = simulate(reference(), [Flow(0, 1, 64 << 10, ENDLESS, 16)], faults, duration=0.35, seed=seed)
    pause = Figure("longest pause between completions", result.longest_pause(0.3), "seconds", at_most=0.003)
    return Outcome(result, [pause], ["black_holed"])


def _dead_return_spine(seed: int) -> Outcome:
    """Only acknowledgements cross it, so the receiver alone can find it."""
    network = reference(2, planes=1, hosts_per_leaf=1, spines=4)
    fault = Fault("silent", spine=1, leaf=1, direction="up", at=0)
    result = simulate(network, [stream()], [fault], duration=3, seed=seed)
    lost = result.counters["black_holed"] / result.flows[0].packets_sent
    return Outcome(result, [Figure("answers lost, per packet", lost, "share", at_most=0.05)], ["black_holed"])


def _dead_return_spine_small(seed: int) -> Outcome:
    """With one small write at a time, each lost answer costs a timeout."""
    network = reference(2, planes=1, hosts_per_leaf=1, spines=2, rate=100e6)
    fault = Fault("silent", spine=1, leaf=1, direction="up", at=0)
    result = simulate(network, [Flow(0, 1, 1024, ENDLESS)], [fault], duration=3, seed=seed)
    return Outcome(result, [goodput("goodput", result, (2, 3), network.link_goodput, 0.8)], ["black_holed"])


def _sudden_crowd(seed: int) -> Outcome:
    """Each of 31 senders starts with a window that would fill the link alone."""
    flows = [Flow(source, target, MIB) for source, target in incast(32)]
    result = simulate(cluster(32, planes=1), flows, seed=seed)
    return Outcome(result, [resends(result, 0.293)], ["trimmed"])


SCENARIOS: dict[str, Callable[[int], Outcome]] = {
    "small-buffer": partial(_small_buffer, senders=1, resent=0.003),
    "small-buffer-shared": partial(_small_buffer, senders=4, resent=0.045),
    "paused-both": _both_stand_still,
    "paused-crowd": _frozen_peer,
    "first-impression": _first_impression,
    "carrier-lost": _carrier_lost,
    "spine-dead-return": _dead_return_spine,
    "spine-dead-return-small": _dead_return_spine_small,
    "incast-start": averaged(_sudden_crowd, 12),
}
