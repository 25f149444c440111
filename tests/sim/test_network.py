"""The simulated network against arithmetic, and each fault against its own counter."""

import pytest

from mrc._tools.sim._faults import Fault
from mrc._tools.sim._network import cluster, reference
from mrc._tools.sim._run import simulate
from mrc._tools.sim._traffic import (
    ENDLESS,
    Flow,
    all_to_all,
    ideal_time,
    incast,
    permutation,
    ring_all_reduce,
)

MIB = 1 << 20


def writes(pairs, size=MIB, **more):
    return [Flow(source, target, size, **more) for source, target in pairs]


@pytest.mark.parametrize(("target", "links"), [(1, 2), (2, 4)])
def test_one_packet_takes_the_round_trip_of_its_links(target, links):
    network, flows = cluster(4, rate=10e9), [Flow(0, target, 4096)]
    data, acknowledgements = 4198 * 8 / 10e9, 0.2e-6
    assert ideal_time(network, flows) == pytest.approx(links * (2e-6 + data), rel=0.05)
    assert 0 < simulate(network, flows).elapsed - links * (2e-6 + data) < links * acknowledgements


def test_a_token_bucket_passes_a_burst_at_once_and_then_keeps_its_rate():
    network = reference(planes=1, rate=10e6, initial_window=MIB, target_delay=1.0)
    assert simulate(network, [Flow(0, 1, 100_000)]).elapsed < 0.001
    beyond_the_bucket = (100 * 4174 - network.bucket) * 8 / 10e6
    assert simulate(network, [Flow(0, 1, 100 * 4096)]).elapsed == pytest.approx(beyond_the_bucket, rel=0.1)


def test_too_few_spines_slow_a_run_as_much_as_the_ideal_says():
    network = cluster(8, planes=1, hosts_per_leaf=4, spines=1)
    flows = writes([(source, source + 4) for source in range(4)], 4 * MIB)
    ideal = ideal_time(network, flows)
    assert ideal == pytest.approx(4 * 1024 * 4198 * 8 / 100e9, rel=0.01)
    assert ideal <= simulate(network, flows).elapsed < 1.25 * ideal


@pytest.mark.parametrize(
    ("switches", "happens", "absent"),
    [
        ({"ecn": False, "trim": False}, "queue_drops", ("marked", "trimmed")),
        ({"ecn": True, "trim": False}, "marked", ("trimmed",)),
        ({"ecn": False, "trim": True}, "trimmed", ("marked", "queue_drops")),
    ],
)
def test_a_full_queue_drops_marks_or_trims(switches, happens, absent):
    result = simulate(cluster(8, planes=2, **switches), writes(incast(8)))
    assert result.counters[happens] > 0
    assert [result.counters[name] for name in absent] == [0] * len(absent)
    assert [flow.bytes_acknowledged for flow in result.flows] == [MIB] * 7


def test_a_full_nic_refuses_sends_and_loses_nothing():
    result = simulate(reference(nic_rate=500e6, nic_queue=20_000), [Flow(0, 1, MIB, 8, 8)])
    assert result.counters["refused"] > 0
    assert (result.flows[0].completed, result.resent) == (8, 0)


@pytest.mark.parametrize(
    ("fault", "counter"),
    [
        ("loss=5%", "lost"),
        ("corrupt=5%,host=1", "corrupted"),
        ("reorder=5%,by=20us,leaf=0", "reordered"),
        ("duplicate=5%,spine=1", "duplicated"),
        ("police=10G,plane=0", "policed"),
        ("mtu=1500,plane=1", "oversized"),
        ("silent,leaf=1,spine=0,direction=up,at=5us", "black_holed"),
        ("silent,plane=0,at=0,for=5us,every=20us", "black_holed"),
        ("down,host=0,plane=1,at=10us", "black_holed"),
        ("pause,host=2,at=0,for=100us", "waited_for_pause"),
    ],
)
def test_traffic_survives_each_fault(fault, counter):
    network, flows = cluster(4, planes=2), writes([(0, 2), (3, 1)])
    assert simulate(network, flows).counters[counter] == 0
    result = simulate(network, flows, [Fault.parse(fault)])
    assert result.counters[counter] > 0
    assert [flow.bytes_acknowledged for flow in result.flows] == [MIB, MIB]


@pytest.mark.parametrize("place", ["", ",host=0", ",leaf=0", ",leaf=1", ",spine=0", ",leaf=0,spine=0"])
def test_a_packet_meets_a_fault_once(place):
    network = cluster(2, planes=1, hosts_per_leaf=1, spines=1)
    counters = simulate(network, [Flow(0, 1, 16 * MIB)], [Fault.parse(f"loss=5%{place}")]).counters
    assert counters["lost"] / counters["sent"] == pytest.approx(0.05, abs=0.01)


def test_the_end_of_one_fault_leaves_an_overlapping_one():
    faults = [Fault("rate", 50e9), Fault("rate", 10e9, at=200e-6, lasts=400e-6)]
    result = simulate(cluster(2, planes=1), [Flow(0, 1, MIB, ENDLESS, 4)], faults, duration=3e-3)
    assert result.goodputs(300e-6, 600e-6)[0] < 11e9
    assert 40e9 < result.goodputs(2e-3, 3e-3)[0] < 50e9


def test_a_pinned_connection_keeps_to_one_spine_and_a_sprayed_one_meets_all():
    def spines_met(routing):
        network = cluster(2, planes=1, hosts_per_leaf=1, spines=4, routing=routing)
        faults = [Fault("duplicate", spine=spine, leaf=0, direction="up") for spine in range(4)]
        return sum(
            simulate(network, [Flow(0, 1, MIB)], [fault]).counters["duplicated"] > 20 for fault in faults
        )

    assert [spines_met(routing) for routing in ("pinned", "ecmp", "source")] == [1, 4, 4]


def test_a_ring_waits_for_its_slowest_host():
    network, flows = cluster(4), ring_all_reduce(4, MIB, seed=1)
    result = simulate(network, flows, [Fault("pause", host=0, at=1e-6, lasts=1e-3)])
    assert [flow.bytes_acknowledged for flow in result.flows] == [2 * 3 * MIB // 4] * 4
    assert result.finish_times().min() > 1e-3


def test_a_seed_repeats_its_run():
    def trace(seed):
        return simulate(cluster(4), writes(all_to_all(4), 100_000), [Fault("loss", 0.02)], seed=seed).counters

    assert trace(5) == trace(5) != trace(6)


def test_a_permutation_has_no_idle_host_and_no_loop():
    sources, targets = zip(*permutation(50, seed=3), strict=True)
    assert sorted(sources) == sorted(targets) == list(range(50))
    assert all(source != target for source, target in zip(sources, targets, strict=True))
