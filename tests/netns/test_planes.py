"""Whole planes fail and return while a connection carries on."""

import time

import pytest

from tests.lab.traffic import both_families, eventually

ALL_PLANES = {"p0", "p1", "p2", "p3"}


def ride_through(pair, plane, start_fault):
    pair.write_until_spread()
    with pair.writing():
        fault = start_fault()
    pair.write_until(lambda: pair.planes_up() == ALL_PLANES - {f"p{plane}"})
    pair.write_until(lambda: pair.share_of_a_write()[plane] < 0.01)
    fault.heal()
    pair.write_until_spread()
    assert pair.planes_up() == ALL_PLANES
    return fault


@both_families
def test_each_plane_in_turn_goes_silent_and_heals_the_dialled_one_included(lab, connect, family):
    pair = connect(*lab.hosts, family=family)
    for number, plane in enumerate(lab.planes):
        assert ride_through(pair, number, plane.black_hole).packets > 0


@both_families
@pytest.mark.parametrize("kind", ["down", "unplug"])
def test_a_local_link_goes_down_and_up(lab, connect, family, kind):
    pair = connect(*lab.hosts, family=family)
    nic = pair.a.nics[0]
    with getattr(nic, kind)():  # No data flows, so only the kernel can have told it.
        eventually(lambda: pair.planes()["p0"].state == "link_down")
    ride_through(pair, 0, getattr(nic, kind))


def test_the_peers_link_goes_down_and_up(lab, connect):
    pair = connect(*lab.hosts)
    ride_through(pair, 1, pair.b.nics[1].down)


def test_a_plane_that_only_loses_data_is_left(lab, connect):
    pair = connect(*lab.hosts)
    assert ride_through(pair, 0, pair.a.nics[0].outbound.black_hole).packets > 0


def test_acknowledgements_find_a_way_back_when_only_one_plane_has_one(lab, connect):
    pair = connect(*lab.hosts)
    pair.write_until_spread()
    with pair.writing():
        holes = [nic.inbound.black_hole() for nic in pair.a.nics[:3]]
    pair.write(times=4)
    assert all(hole.packets > 0 for hole in holes)
    lab.heal()
    pair.write_until_spread()


@pytest.mark.parametrize("kind", ["silent", "local link", "remote link"])
def test_a_plane_that_is_dead_at_connect_time_joins_later(lab, connect, kind):
    a, b = lab.hosts
    with {"silent": lab.planes[2].black_hole, "local link": a.nics[2].down, "remote link": b.nics[2].down}[
        kind
    ]():
        pair = connect(a, b)
        pair.write()
        assert pair.planes_up() == ALL_PLANES - {"p2"}
    pair.write_until_spread()


def test_a_transfer_resumes_after_all_planes_were_down_for_three_seconds(lab, connect):
    pair = connect(*lab.hosts)
    pair.write_until_spread()
    outage = lab.black_hole()
    with pair.writing() as transfer, outage:
        time.sleep(3)
        assert outage.packets > 0 and not transfer.done()
    pair.write_until_spread()


def test_a_flapping_plane_causes_no_error(lab, connect):
    pair = connect(*lab.hosts)
    with lab.planes[0].flap(0.05, 0.1) as flap:
        pair.write_until(lambda: flap.outages > 4 and flap.packets > 0)
    pair.write_until_spread()


def test_a_slow_plane_gets_a_small_share(make_lab, connect):
    lab = make_lab(rate=["200M", "200M", "200M", "20M"])
    pair = connect(*lab.hosts)
    pair.write(times=4)
    carried = [pair.planes()[f"p{number}"].bytes_acknowledged for number in range(4)]
    assert 0 < carried[3] < min(carried[:3]) / 2
