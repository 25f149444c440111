"""Ranks that meet at a tunnel's address keep all their traffic inside it."""

import pytest

import mrc
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._collectives.timers import Deadline
from tests.groups.ranks import TIMEOUT
from tests.groups.test_fabric import check_all_reduce, lab_groups
from tests.netns.overlay import FIRST_IPV4, FIRST_IPV6, Overlay
from tests.netns.pair import MIB


@pytest.fixture
def lab(make_lab):
    return make_lab(hosts=3, planes=2, rate=None)


@pytest.fixture
def overlay(lab):
    return Overlay(lab)


@pytest.mark.parametrize(
    "places",
    [
        [(0, FIRST_IPV4), (1, FIRST_IPV4), (2, FIRST_IPV4)],
        [(0, FIRST_IPV6), (1, FIRST_IPV6), (2, FIRST_IPV6)],
        [(0, "localhost"), (1, FIRST_IPV4), (2, FIRST_IPV4)],
        [(0, "localhost"), (0, "127.0.0.1"), (1, FIRST_IPV4), (2, FIRST_IPV4), (0, "127.0.0.1")],
    ],
    ids=["ipv4", "ipv6", "rank 0 knows itself as localhost", "so do others on its host"],
)
def test_nothing_goes_round_the_tunnel(lab, overlay, places, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")  # or a master on loopback would keep the job there
    with lab_groups(lab, places) as groups:
        check_all_reduce(groups, MIB // 4)
    overlay.assert_carried_everything(MIB)


@pytest.mark.parametrize("outside", ["interfaces", "address"])
def test_the_user_may_choose_ways_outside_the_tunnel(lab, overlay, outside):
    address, options = (
        (FIRST_IPV4, {"interfaces": "p1"}) if outside == "interfaces" else (lab.hosts[0].ipv4, {})
    )
    with lab_groups(lab, [(host, address) for host in range(3)], **options) as groups:
        check_all_reduce(groups, MIB)
    assert all(host.nics[1].counters().tx_bytes > MIB // 4 for host in lab.hosts)


def test_a_rank_that_is_only_outside_the_tunnel_is_not_dialled(lab, overlay):
    with lab.hosts[0].enter():
        listener = SharedEndpoint(interfaces="p1")
    with lab.hosts[1].enter():
        dialler = SharedEndpoint()
        tunnel = dialler.tunnel_to(FIRST_IPV4)
        cards = [listener.address_record(), dialler.address_record(tunnel)]
        with pytest.raises(mrc.ConnectError, match=r"cannot reach rank 0: .*tunnel vx.*MRC_INTERFACES"):
            dialler.join("group", 1, 2, cards.__getitem__, Deadline(TIMEOUT / 100), tunnel)
    listener.release()
    dialler.release()
    assert lab.hosts[1].nics[1].counters().tx_bytes < 4096
