"""A group across lab hosts, with faults."""

import contextlib

import numpy as np
import pytest

import mrc
from mrc._collectives.launch import Launch
from tests.groups.ranks import TIMEOUT, in_threads, results


@contextlib.contextmanager
def lab_groups(lab, places=None, **options):
    """`places` has the number of each rank's host, and its MASTER_ADDR."""
    places = places or [(host, lab.hosts[0].ipv4) for host in range(len(lab.hosts))]

    def join(rank):
        host, master = places[rank]
        with lab.hosts[host].enter():
            return mrc.Group._join(Launch(rank, len(places), master, 29500), TIMEOUT, **options)

    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(group) for group in in_threads(join, range(len(places)))]


def check_all_reduce(groups, length):
    data = np.random.default_rng(length).integers(0, 1 << 30, (len(groups), length))
    expected = data.sum(0)
    results(group.all_reduce(data[group.rank]) for group in groups)
    assert (data == expected).all()


def test_sums_survive_loss_and_a_dead_plane(make_lab):
    lab = make_lab(hosts=3)
    with lab.drop(0.02) as loss, lab_groups(lab) as groups:
        check_all_reduce(groups, 1 << 20)
        with lab.planes[0].black_hole() as hole:
            for length in (1 << 20, *range(20)):
                check_all_reduce(groups, length)
    assert loss.packets and hole.packets


def test_the_rendezvous_may_be_on_a_network_that_the_group_does_not_use(make_lab):
    lab = make_lab(hosts=2, planes=3)
    with lab_groups(lab, interfaces="p1,p2") as groups:
        check_all_reduce(groups, 1 << 20)
    management, *planes = (nic.counters().tx_bytes for nic in lab.hosts[1].nics)
    assert management < 1 << 18 < min(planes)


def test_a_host_that_is_cut_off_is_named(make_lab):
    lab = make_lab(hosts=3, planes=2)
    with lab_groups(lab, peer_timeout=1.5) as groups:
        check_all_reduce(groups, 1)
        with lab.hosts[1].black_hole() as hole:
            handles = [group.all_reduce(np.ones(1 << 18)) for group in groups]
            for rank in (0, 2):
                with pytest.raises(mrc.PeerLost, match=r"rank 1 was lost.*10\.\d\.0\.2"):
                    handles[rank].wait(TIMEOUT)
            with pytest.raises(mrc.PeerLost):  # which nobody has waited for
                groups[1].close()
    assert hole.packets
