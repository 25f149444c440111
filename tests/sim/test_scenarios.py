"""Each scenario meets its targets in virtual time. `mrc sim scenario NAME -v` prints the figures."""

import pytest

from mrc._tools.sim._faults import Fault
from mrc._tools.sim._figures import Figure
from mrc._tools.sim._network import reference
from mrc._tools.sim._run import simulate
from mrc._tools.sim._scenarios import SCENARIOS
from mrc._tools.sim._traffic import ENDLESS, Flow


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_meets_its_targets(name):
    assert [figure for figure in SCENARIOS[name](1).figures if not figure.met] == []


def test_a_figure_outside_its_bounds_is_missed():
    assert [Figure("", value, "number", 1, 2).met for value in (0, 1, 2, 3)] == [False, True, True, False]


def goodput(rates, loss=0):
    faults = [Fault("loss", loss), *(Fault("rate", rate, plane) for plane, rate in enumerate(rates))]
    result = simulate(reference(planes=len(rates)), [Flow(0, 1, 1 << 20, ENDLESS, 16)], faults, duration=3)
    return result.goodputs(0.5, 3)[0]


def test_small_writes_lose_about_one_packet_on_each_path_of_a_dead_spine():
    network = reference(2, planes=1, hosts_per_leaf=1, spines=4)
    result = simulate(network, [Flow(0, 1, 64, 3000)], [Fault("silent", spine=1, at=0)], duration=10)
    assert result.flows[0].completed == 3000
    assert 0 < result.flows[0].packets_resent < 60  # 40 of the 160 EVs are dead


def test_goodput_follows_the_rates_and_the_loss():
    clean = goodput(rates=[100e6, 20e6])
    assert 0.9 * 120e6 < clean < 120e6
    assert goodput(rates=[100e6, 20e6], loss=0.1) == pytest.approx(0.9 * clean, rel=0.05)
