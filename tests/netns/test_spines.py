"""Within one plane, the paths through a bad spine are retired and later revived."""

import pytest

from mrc.lab import LeafSpine
from tests.lab.traffic import both_families


@pytest.fixture
def lab(make_lab):
    return make_lab(planes=1, rate="2G", fabric=LeafSpine(uplink_rate="500M"))


def retired_paths(pair):
    return sum(path.state == "assumed_bad" for path in pair.sender.stats().paths)


@both_families
@pytest.mark.parametrize("loss", [1, 0.2])
def test_a_dead_or_lossy_spine_is_retired_and_revived(lab, connect, family, loss):
    spines = lab.planes[0].spines
    uplink = spines[1].links[0]
    pair = connect(*lab.hosts, family=family)
    pair.write_until_spread(spines)

    def is_avoided():
        before = uplink.counters().rx_bytes
        pair.write()
        return uplink.counters().rx_bytes - before < pair.source.nbytes * 0.03

    with spines[1].drop(loss) as fault:
        pair.write_until(is_avoided)
        assert fault.packets > 0 and 10 < retired_paths(pair) < 80
    pair.write_until_spread(spines)
    pair.write_until(lambda: retired_paths(pair) == 0)


def test_loss_everywhere_is_blamed_on_no_spine(lab, connect):
    pair = connect(*lab.hosts)
    with lab.drop(0.03) as loss:
        pair.write(times=12)
        assert loss.packets > 200 and retired_paths(pair) < 13


def test_a_spine_reboots_or_flaps_with_no_error(lab, connect):
    spines = lab.planes[0].spines
    pair = connect(*lab.hosts)
    reboot = spines[0].reboot(0.6)
    pair.write_until(lambda: not reboot.active)
    with spines[3].flap(0.05, 0.1) as flap:
        pair.write_until(lambda: flap.outages > 3 and flap.packets > 0)
    assert reboot.packets > 0
    pair.write_until_spread(spines)
