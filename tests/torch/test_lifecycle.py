"""Subgroups, starting again, and ranks that die, lag or are interrupted."""

import os
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import mrc.perf
from tests.groups.ranks import local_groups, on_all, results
from tests.torch.jobs import job, start


def total(group=None):
    dist.all_reduce(tensor := torch.tensor(dist.get_rank() + 1), group=group)
    return tensor.item()


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


def overlapping_subgroups():
    groups = [dist.new_group([0, 1, 2], backend="mrc")]
    before = open_descriptors()
    groups += [dist.new_group(ranks, backend="mrc") for ranks in ([0, 1], [1, 2], [0, 2], [1])]
    assert open_descriptors() == before
    own = [group for group in groups if group != dist.GroupMember.NON_GROUP_MEMBER]
    totals = [total(group) for group in own]
    dist.destroy_process_group(own[0])
    assert [total(group) for group in own[1:]] == totals[1:]
    return totals, total()


@pytest.mark.parametrize("default", ["mrc", "gloo"])
def test_subgroups_share_one_endpoint(default):
    with job(3, default) as ranks:
        expected = [([6, 3, 4], 6), ([6, 3, 5, 2], 6), ([6, 5, 4], 6)]
        assert on_all(ranks, overlapping_subgroups) == expected


def start_again_on_one_store():
    rank = int(os.environ["RANK"])
    store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), 3, is_master=rank == 0)
    seen = []
    for turn in range(3):
        time.sleep(0.1 * (rank == turn))
        dist.init_process_group("mrc", store=store, rank=rank, world_size=3)
        answer = total()
        dist.destroy_process_group()
        seen.append((answer, open_descriptors()))
    return seen


def test_a_job_can_start_again_and_leaks_nothing():
    with job(3, backend=None) as ranks:
        for seen in on_all(ranks, start_again_on_one_store):
            answers, descriptors = zip(*seen, strict=True)
            assert answers == (6, 6, 6) and descriptors[-1] <= descriptors[0]


def assert_all_raise(ranks, cause):
    for rank in ranks:
        error = rank.error()
        assert isinstance(error, RuntimeError) and cause in str(error), repr(error)
        assert rank.run(dist.destroy_process_group) is None


def train_until_rank_1_dies():
    model = DistributedDataParallel(torch.nn.Linear(300, 300))
    for step in range(4):
        loss = model(torch.ones(300)).sum()
        if step == 3 and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()


def test_a_peer_lost_in_backward_is_an_exception():
    with job(3) as ranks:
        for rank in ranks:
            rank.start(train_until_rank_1_dies)
        assert_all_raise(ranks[::2], "rank 1 was lost")


def in_the_upper_pair_then_die():
    group = dist.new_group([2, 3])
    total()
    if dist.get_rank() == 3:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    if dist.get_rank() == 2:
        total(group)
    dist.recv(torch.ones(1), src=3 if dist.get_rank() else None)


def test_subgroups_and_receives_name_the_lost_rank_by_its_global_number():
    with job(4) as ranks:
        for rank in ranks:
            rank.start(in_the_upper_pair_then_die)
        assert_all_raise(ranks[:3], "rank 3 was lost")


def total_twice():
    """The first may succeed, on what the other rank had sent before it gave up."""
    total()
    total()


def set_timeout(seconds):
    dist.group.WORLD.set_timeout(timedelta(seconds=seconds))


@pytest.mark.parametrize(
    ("call", "cause"),
    [((total,), "0.3 s waiting for rank 1 in"), ((dist.recv, torch.ones(1), 1), "0.3 s in recv from rank 1")],
)
def test_the_timeout_names_the_late_rank_and_fails_it_too(call, cause):
    with job(2) as ranks:
        ranks[0].run(set_timeout, 0.3)
        ranks[0].start(*call)
        assert_all_raise(ranks[:1], cause)
        ranks[1].start(total_twice)
        assert_all_raise(ranks[1:], cause)


def broadcast_into_an_expanded_tensor():
    dist.broadcast(torch.ones(1).expand(2) if dist.get_rank() else torch.arange(2.0), 0)


def test_a_result_that_an_expanded_tensor_cannot_hold_is_an_error():
    with job(2) as ranks:
        for rank in ranks:
            rank.start(broadcast_into_an_expanded_tensor)
        assert_all_raise(ranks[1:], "share memory in an expanded tensor")


def monitored_barrier(seconds):
    dist.group.WORLD.monitored_barrier(timedelta(seconds=seconds), wait_all_ranks=True)


def test_a_monitored_barrier_names_every_late_rank_to_those_that_came():
    with job(4) as ranks:
        on_all(ranks, monitored_barrier, 20)
        for rank in ranks[2], ranks[0]:
            rank.start(monitored_barrier, 1)
        assert_all_raise(ranks[::2], "Ranks 1, 3 failed to pass monitoredBarrier in 1000 ms")


def test_a_monitored_barrier_with_no_time_does_not_wait():
    with job(2) as ranks:
        ranks[0].start(monitored_barrier, 0)
        assert_all_raise(ranks[:1], "Rank 1 failed to pass monitoredBarrier in 0 ms")


def start_without_rank_0():
    dist.init_process_group(
        "mrc", store=dist.HashStore(), rank=1, world_size=2, timeout=timedelta(seconds=0.2)
    )


def test_a_rank_that_never_joins_is_named():
    with job(1, backend=None) as (rank,):
        rank.start(start_without_rank_0)
        assert "rank 0 did not join the group within 0.2 s" in str(rank.error())
        rank.run(start)
        assert rank.run(total) == 1


def abort_while_waiting():
    work = dist.barrier(async_op=True)
    with pytest.raises(RuntimeError, match="has not finished"):
        work.wait(timedelta(seconds=0.05))
    dist.group.WORLD.abort()
    assert work.is_completed() and not work.is_success()
    work.get_future().wait()


def test_ctrl_c_and_abort():
    with job(2) as (rank, idle):
        assert on_all([rank, idle], total) == [3, 3]
        rank.run(signal.signal, signal.SIGINT, signal.default_int_handler)
        for call in (total,), (dist.recv, torch.ones(1)), (dist.new_group,):
            rank.start(*call)
            assert rank.is_busy(0.3)
            os.kill(rank.process.pid, signal.SIGINT)
            assert isinstance(rank.error(), KeyboardInterrupt)
        rank.start(abort_while_waiting)
        assert_all_raise([rank], "rank 0 left the group")


def tensors_in_a_numpy_group():
    with local_groups(2) as groups:
        parts = [torch.full((2, 3), rank + 1.0, dtype=torch.bfloat16, requires_grad=True) for rank in (0, 1)]
        results(group.all_reduce(parts[group.rank], "avg") for group in groups)
        gathered = results(group.all_gather(parts[group.rank]) for group in groups)
        torch.testing.assert_close(gathered[1], torch.full((2, 2, 3), 1.5, dtype=torch.bfloat16))
        mixed = results([groups[0].all_reduce(torch.ones(2)), groups[1].all_reduce(torch.ones(2).numpy())])
        assert [each.tolist() for each in mixed] == [[2, 2]] * 2
    for name in "RANK", "WORLD_SIZE":
        del os.environ[name]
    return mrc.perf.main(["all_reduce", "-d", "bfloat16", "-o", "all", "-e", "1M", "-n", "1", "--ranks", "3"])


def test_groups_and_mrc_perf_take_tensors():
    with job(1, backend=None) as (rank,):
        rank.run(torch.set_num_threads, 1)
        assert rank.run(tensors_in_a_numpy_group) == 0
