"""Each scenario meets its targets in virtual time. `mrc sim scenario NAME -v` prints the figures."""

import pytest

from mrc.sim._scenarios import SCENARIOS, Figure, goodput


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_meets_its_targets(name):
    assert [figure for figure in SCENARIOS[name](1).figures if not figure.met] == []


def test_a_figure_outside_its_bounds_is_missed():
    assert [Figure("", value, "number", 1, 2).met for value in (0, 1, 2, 3)] == [False, True, True, False]


def test_goodput_follows_the_rates_and_the_loss():
    clean = goodput(rates=[100e6, 20e6])
    assert 0.9 * 120e6 < clean < 120e6
    assert goodput(rates=[100e6, 20e6], loss=0.1) == pytest.approx(0.9 * clean, rel=0.05)
