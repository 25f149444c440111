"""Going on without a rank by the means of torch 2.14: `shrink_group` and `_reconfigure`."""

import os
import socket
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT

import mrc.torch
from tests.groups.ranks import TIMEOUT, free_port, on_all
from tests.torch.jobs import job
from tests.torch.test_lifecycle import open_descriptors, total


def kill(rank):
    rank.process.kill()
    rank.process.join()


def place():
    return dist.get_rank(), dist.get_world_size(), total()


def fail_then_shrink(excluded):
    with pytest.raises(dist.DistBackendError, match=rf"rank {excluded} was lost|left the group"):
        total()
    assert mrc.torch.lost_ranks() == [excluded]
    dist.shrink_group([excluded], shrink_flags=SHRINK_DEFAULT)
    dist.send(torch.ones(1), 0) if dist.get_rank() else [
        dist.recv(torch.ones(1)) for _ in range(dist.get_world_size() - 1)
    ]
    return place()


def test_the_default_group_shrinks_twice():
    with job(4) as ranks:
        on_all(ranks, subgroup, [1, 2])  # which torch destroys
        kill(ranks.pop(1))
        assert on_all(ranks, fail_then_shrink, 1) == [(rank, 3, 6) for rank in range(3)]
        kill(ranks.pop(1))
        assert on_all(ranks, fail_then_shrink, 1) == [(0, 2, 3), (1, 2, 3)]
        on_all(ranks, dist.destroy_process_group)


groups = []


def subgroup(ranks, seconds=TIMEOUT):
    groups.append(dist.new_group(ranks, timedelta(seconds=seconds)))


def leave_a_call_pending():
    dist.all_reduce(torch.ones(1), group=groups[-1], async_op=True)


def shrink_subgroup(excluded, seconds=TIMEOUT):
    options = torch._C._distributed_c10d.Backend.Options("mrc", timedelta(seconds=seconds))
    group = dist.shrink_group([excluded], groups[-1], SHRINK_ABORT, options)
    return dist.get_process_group_ranks(group), total(group)


def test_a_subgroup_leaves_out_a_rank_that_hangs_and_may_try_again():
    with job(4) as ranks:
        on_all(ranks, subgroup, [0, 1, 2])
        ranks[1].run(leave_a_call_pending)
        for early in 1, 0:
            ranks[early].start(shrink_subgroup, 2, 0.2)
            assert isinstance(ranks[early].error(), dist.DistBackendError)
        assert on_all(ranks[:2], shrink_subgroup, 2) == [([0, 1], 3)] * 2
        assert on_all(ranks, total) == [10] * 4


def start_reconfigurable(port):
    rank, before = int(os.environ["RANK"]), open_descriptors()
    store = dist.TCPStore("127.0.0.1", port, is_master=rank == 0, wait_for_workers=False)
    dist.init_process_group("mrc", store=store, rank=rank, world_size=4, enable_reconfigure=True)
    assert dist._supports_reconfigure()
    with pytest.raises(dist.DistBackendError, match="no members until"):
        total()
    return dist._get_reconfigure_handle(), before


def reconfigure(uuid, handles, seconds=TIMEOUT):
    assert dist._reconfigure(uuid, handles, timeout=timedelta(seconds=seconds)).wait()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    model(torch.tensor([dist.get_rank() + 1.0])).backward()
    assert model.module.weight.grad.item() == pytest.approx((dist.get_world_size() + 1) / 2)
    return place()


def abort():
    dist.group.WORLD.abort()


def test_members_die_move_and_join():
    with job(4, backend=None) as ranks:
        started = on_all(ranks, start_reconfigurable, free_port(socket.SOCK_STREAM))
        (a, b, c, d), descriptors = zip(*started, strict=True)
        assert on_all(ranks[:3], reconfigure, 1, [a, b, c]) == [(0, 3, 6), (1, 3, 6), (2, 3, 6)]

        for uuid, handles, cause in [
            (1, [a, b], "already used"),
            (2, [b, c], "include this rank's"),
            (2, [a, a], "twice"),
            (2, [a, "gloo:1"], "not a handle of the mrc backend"),
        ]:
            ranks[0].start(reconfigure, uuid, handles)
            assert cause in str(ranks[0].error())
        assert on_all(ranks[:3], total) == [6] * 3

        kill(ranks[0])  # and the store with it
        ranks[1].start(total)
        assert "rank 0 was lost" in str(ranks[1].error())
        assert on_all(ranks[1:3], mrc.torch.lost_ranks) == [[0]] * 2
        ranks[1].start(reconfigure, 2, [c, b], 0.2)
        assert isinstance(ranks[1].error(), dist.DistBackendError)
        assert on_all(ranks[1:3], reconfigure, 3, [c, b]) == [(1, 2, 3), (0, 2, 3)]

        assert ranks[3].run(reconfigure, 3, [d]) == (0, 1, 1)
        ranks[2].run(abort)
        assert sorted(on_all(ranks[1:], reconfigure, 4, {b, c, d})) == [(0, 3, 6), (1, 3, 6), (2, 3, 6)]
        on_all(ranks[1:], dist.destroy_process_group)
        assert ranks[3].run(open_descriptors) <= descriptors[3] + 2


def start_with_two_backends():
    store = dist.HashStore()
    dist.init_process_group("cpu:mrc,cuda:gloo", store=store, rank=0, world_size=1, enable_reconfigure=True)


def test_reconfiguring_does_not_drop_another_backend():
    with job(1, backend=None) as (rank,):
        rank.start(start_with_two_backends)
        assert "several backends" in str(rank.error())
