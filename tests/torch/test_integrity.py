"""Right numbers, messages that arrive once, and closing that loses nothing silently."""

import os
import threading
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from tests.groups.ranks import TIMEOUT, on_all
from tests.groups.test_closing import in_a_worker
from tests.torch.jobs import job, start
from tests.torch.test_lifecycle import set_timeout

BRIEFLY = timedelta(seconds=0.02)


@pytest.fixture(scope="module")
def ranks():
    with job(3) as ranks:
        yield ranks


def average_extremes():
    for dtype in torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float32:
        info = torch.finfo(dtype)
        least = info.smallest_normal * (0.25 if dtype.itemsize == 1 else info.eps)
        for repeats in 3, 60_000:
            values = torch.tensor([info.max, info.min, least, -least, 1.5] * repeats).to(dtype)
            dist.all_reduce(mean := values.clone(), dist.ReduceOp.AVG)
            dist.reduce_scatter_single(part := values[: 5 * repeats // 3].clone(), values, dist.ReduceOp.AVG)
            assert torch.equal(mean.double(), values.double()), dtype
            assert torch.equal(part.double(), values[: len(part)].double()), dtype
    dist.all_reduce(mean := torch.tensor([2**63 - 1, -(2**63), -dist.get_rank() * 2 - 1]), dist.ReduceOp.AVG)
    assert mean.tolist() == [2**63 - 1, -(2**63), -3]
    pairs = torch.full((2,), 60_000 - 2j).to(torch.complex32)
    dist.group.WORLD.allreduce(pairs, op=dist.ReduceOp.AVG).wait()
    assert pairs.cfloat().tolist() == [60_000 - 2j] * 2


def test_averages(ranks):
    on_all(ranks, average_extremes)


def empty_messages(source):
    if dist.get_rank() == 0:
        for length in 0, 0, 1, 0:
            dist.send(torch.ones(length, dtype=torch.uint8), 1)
    elif dist.get_rank() == 1:
        sevens = torch.full((4,), 7, dtype=torch.uint8)
        assert [dist.recv(tensor, source) for tensor in (sevens, sevens[::2])] == [0, 0]
        assert sevens.tolist() == [7] * 4
        with pytest.raises(RuntimeError, match=r"sent 1 bytes.*room for 0"):
            dist.recv(sevens[:0], source)
        dist.recv(sevens, source)
        dist.recv(sevens[:0], source)
        assert sevens.tolist() == [1, 7, 7, 7]
    dist.barrier()


@pytest.mark.parametrize("source", [0, None])
def test_an_empty_tensor_writes_nothing(ranks, source):
    on_all(ranks, empty_messages, source)


def overlapping_tensors(length):
    rank = dist.get_rank()
    outputs = [torch.zeros(length)] * 3 if rank == 1 else list(torch.zeros(3, length))
    dist.all_gather(outputs, torch.full((length,), float(rank)))
    assert [set(output.tolist()) for output in outputs] == ([{2}] * 3 if rank == 1 else [{0}, {1}, {2}])

    memory = torch.full((3, length), float(rank)).numpy()
    dist.all_to_all(list(map(torch.from_numpy, memory[::-1])), list(torch.from_numpy(memory)))
    assert [set(row) for row in memory.tolist()] == [{2}, {1}, {0}]


@pytest.mark.parametrize("length", [2, 40_000])
def test_overlapping_tensors(ranks, length):
    on_all(ranks, overlapping_tensors, length)


def poll_for_messages(source, style, length):
    received = []
    if dist.get_rank() == 0:
        time.sleep(0.1)
        for value in 1, 2, 3:
            dist.send(torch.full((length,), value), 1)
    tensor, timeouts = torch.full((length,), 0), 0
    while dist.get_rank() == 1 and len(received) < 3:
        work = dist.irecv(tensor, source)
        try:
            work.wait(BRIEFLY)
            received += tensor.unique().tolist()
        except RuntimeError:
            timeouts += 1
            time.sleep(0.2)  # the message lands meanwhile
        if style != "same tensor":
            tensor = torch.full((length,), 0)
        if style == "dropped first":
            del work
    dist.barrier()
    return received, timeouts > 0


@pytest.mark.parametrize("source", [0, None])
@pytest.mark.parametrize("style", ["same tensor", "dropped first", "dropped after the next is posted"])
@pytest.mark.parametrize("length", [1, 50_000])
def test_polling_takes_each_message_once(ranks, source, style, length):
    assert on_all(ranks, poll_for_messages, source, style, length)[1] == ([1, 2, 3], True)


def give_up_the_first_of_three(drops):
    tensors = torch.zeros(3, 1)
    if dist.get_rank() == 1:
        works = [dist.irecv(tensor, 0) for tensor in tensors]
        with pytest.raises(RuntimeError, match="timeout"):
            works[0].wait(BRIEFLY)
    dist.barrier()
    if dist.get_rank() == 0:
        for value in 1.0, 2.0, 3.0:
            dist.send(torch.tensor([value]), 1)
    dist.barrier()
    if dist.get_rank() == 1:
        dist.group.WORLD._get_backend(torch.device("cpu"))._messages.sweep()
        if drops:
            del works[0]
            works.append(dist.irecv(tensors[0], 0))
        for work in works:
            work.wait()
    return tensors.flatten().tolist()


@pytest.mark.parametrize(("drops", "expected"), [(False, [1, 2, 3]), (True, [3, 1, 2])])
def test_receives_move_up_only_when_the_one_ahead_is_dropped(ranks, drops, expected):
    assert on_all(ranks, give_up_the_first_of_three, drops)[1] == expected


def empty_collectives():
    memory = torch.full((4,), 7.0)
    empty, root = memory[2:2], dist.get_rank() == 0
    for op in dist.ReduceOp.SUM, dist.ReduceOp.AVG:
        dist.all_reduce(empty, op)
        dist.reduce(empty, 0, op)
        dist.reduce_scatter(empty, [empty] * 3, op)
    dist.broadcast(empty, 0)
    dist.all_gather([empty] * 3, empty)
    dist.gather(empty, [empty] * 3 if root else None, 0)
    dist.scatter(empty, [empty] * 3 if root else None, 0)
    dist.all_to_all([empty] * 3, [empty] * 3)
    dist.all_gather([empty, memory[:1], empty], torch.ones(dist.get_rank() % 2))
    return memory.tolist()


def test_empty_collectives_write_nothing(ranks):
    assert on_all(ranks, empty_collectives) == [[1, 7, 7, 7]] * 3


def many_futures():
    rank, tensors = dist.get_rank(), torch.zeros(300, 1)
    futures = [dist.irecv(tensor, (rank - 1) % 3).get_future() for tensor in tensors]
    assert threading.active_count() < 100
    dist.barrier()
    for value in range(300):
        dist.isend(last := torch.tensor([float(value)]), (rank + 1) % 3)
    torch.futures.wait_all(futures)
    assert tensors.flatten().tolist() == list(range(300))
    gone, deadline = weakref.ref(last), time.monotonic() + TIMEOUT
    del last
    while gone() is not None:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_futures_share_a_thread_and_dropped_sends_let_go(ranks):
    on_all(ranks, many_futures)


def exchange_and_destroy():
    rank, received, total = dist.get_rank(), torch.zeros(2, 100_000), torch.ones(1)
    time.sleep(0.5 * rank)
    dist.isend(torch.ones(100_000), 1 - rank)
    dist.irecv(received.view(-1, 2)[:, 0], None if rank else 1)
    if rank:
        time.sleep(0.2)
    dist.all_reduce(total, async_op=True)
    dist.isend(torch.ones(100_000), 1, tag=1) if rank == 0 else time.sleep(0.3)
    if rank:
        dist.irecv(torch.zeros(100_000), 0, tag=1)
    dist.destroy_process_group()
    return received.sum().item(), total.item()


def test_destroying_finishes_work_that_nobody_waits_for():
    with job(2) as ranks:
        assert on_all(ranks, exchange_and_destroy) == [(100_000, 2)] * 2


def post_and_destroy(name):
    getattr(dist, name)(torch.ones(100_000), 1 - dist.get_rank())
    with pytest.raises(dist.DistBackendError, match="left the group without finishing"):
        dist.destroy_process_group()
    dist.destroy_process_group()


@pytest.mark.parametrize("name", ["isend", "irecv"])
def test_destroying_raises_what_can_never_finish(name):
    with job(2, MRC_PEER_TIMEOUT="1") as ranks:
        on_all(ranks, post_and_destroy, name)


def give_up_and_destroy():
    works = [dist.irecv(torch.zeros(1), source) for source in (1, None)]
    for work in works:
        with pytest.raises(RuntimeError, match="timeout"):
            work.wait(BRIEFLY)
    dist.destroy_process_group()
    return [(work.is_completed(), work.is_success()) for work in works]


def test_destroying_withdraws_receives_that_were_given_up():
    with job(2) as ranks:
        assert ranks[0].run(give_up_and_destroy) == [(True, False)] * 2


def post_in_a_worker():
    start()
    dist.all_reduce(torch.ones(1), async_op=True)
    dist.isend(torch.ones(100_000), 0)


def answer_late():
    start()
    time.sleep(1.5)
    dist.all_reduce(total := torch.ones(1))
    dist.recv(received := torch.zeros(100_000), 1)
    return total.item(), received.sum().item()


def test_a_multiprocessing_worker_finishes_what_it_posted():
    with job(2, backend=None) as (late, early):
        early.start(in_a_worker, post_in_a_worker)
        assert late.run(answer_late) == (2, 100_000)
        assert early.result() == 0


def time_out_then_look():
    set_timeout(0.1)
    work = dist.irecv(torch.zeros(1))
    with pytest.raises(RuntimeError, match="timeout"):
        work.wait()
    assert work.is_completed() and not work.is_success()
    dist.destroy_process_group()


def test_the_groups_timeout_ends_a_receive():
    with job(2) as ranks:
        ranks[0].run(time_out_then_look)


def report_and_vanish():
    if rank := dist.get_rank():
        time.sleep(2 * (rank - 1))
        dist.send(torch.ones(1), 0)
        os._exit(0)
    return [dist.recv(torch.ones(1)) for _ in range(2)]


def test_a_sender_may_vanish_while_another_is_awaited():
    with job(3, MRC_PEER_TIMEOUT="1") as ranks:
        for rank in ranks[1:]:
            rank.start(report_and_vanish)
        assert ranks[0].run(report_and_vanish) == [1, 2]
