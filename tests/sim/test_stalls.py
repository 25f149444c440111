"""Faults after which a path works, and what was learnt before stands in the way."""

import pytest

from mrc._tools.sim._faults import Fault
from mrc._tools.sim._network import reference
from mrc._tools.sim._run import simulate
from mrc._tools.sim._traffic import ENDLESS, Flow

TWO_SPINES = {"planes": 1, "hosts_per_leaf": 1, "spines": 2, "rate": 100e6}


@pytest.mark.parametrize("overlap", [0, 0.3])
@pytest.mark.parametrize("size", [1 << 16, 1 << 20])
def test_retired_paths_take_over_when_the_others_die(size, overlap):
    faults = [Fault("silent", spine=0, at=0.1, lasts=0.9 + overlap), Fault("silent", spine=1, at=1)]
    network, flows = reference(**TWO_SPINES), [Flow(0, 1, size, ENDLESS, 4)]
    assert simulate(network, flows, faults, duration=1).flows[0].retired_paths > 32
    runs = [simulate(network, flows, faults, duration=5, seed=seed) for seed in range(7)]
    pauses = sorted(run.longest_pause(1) - overlap for run in runs)
    assert pauses[3] < 1 and pauses[-1] < 3


def test_a_connection_with_no_path_does_not_hold_up_others_to_its_peer():
    network = reference(**TWO_SPINES, routing="pinned", receive_buffer=32000)
    flows, faults = [Flow(0, 1, 1 << 16, ENDLESS, 4)] * 8, [Fault("silent", spine=0, at=0.2)]
    runs = [simulate(network, flows, faults, duration=6, interval=0.1, seed=seed) for seed in range(6)]
    goodputs = [run.goodputs(4, 6) for run in runs]
    assert all(each.min() == 0 for each in goodputs)
    assert sum(each.sum() > 90e6 for each in goodputs) >= 5  # in one, no connection may avoid the spine
