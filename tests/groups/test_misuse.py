"""Bad arguments, calls that differ between ranks, timeouts and closing."""

import time

import numpy as np
import pytest

import mrc
from mrc._collectives import jobs
from tests.groups.ranks import TIMEOUT, in_threads, local_groups, results

ONES = np.ones(6)


@pytest.fixture(scope="module")
def pair():
    with local_groups(2) as groups:
        yield groups


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda g: g.all_reduce([1, 2]), TypeError, "not list"),
        (lambda g: g.all_reduce(np.array([None])), TypeError, "Python objects"),
        (lambda g: g.all_reduce(ONES[::2]), ValueError, "contiguous"),
        (lambda g: g.all_reduce(b"abc"), ValueError, "read-only"),
        (lambda g: g.all_reduce(np.float32(1)), ValueError, "read-only"),
        (lambda g: g.all_reduce(ONES, "mean"), ValueError, "unknown op 'mean'.*avg"),
        (lambda g: g.all_reduce(ONES, "bxor"), TypeError, "not defined for float64"),
        (lambda g: g.all_reduce(np.array(["a"])), TypeError, "not defined"),
        (lambda g: g.broadcast(ONES, 2), ValueError, "root is 2.*0 to 1"),
        (lambda g: g.reduce(ONES, -1), ValueError, "root is -1"),
        (lambda g: g.all_gather(ONES, np.ones(10)), ValueError, "6 x float64.*5 x float64"),
        (lambda g: g.all_gather(ONES, np.ones(12, "i8")), TypeError, "cannot mix"),
        (lambda g: g.reduce_scatter(ONES, np.ones(2)), ValueError, "2 x float64.*3 x float64"),
        (lambda g: g.scatter(np.ones(5), np.ones(2)), ValueError, "5 elements"),
        (lambda g: g.all_to_all(ONES, send_counts=[3, 3]), ValueError, "both"),
        (lambda g: g.all_to_all(ONES, send_counts=[3, 2], recv_counts=[3, 3]), ValueError, "add up to 5"),
        (lambda g: g.all_to_all(ONES, send_counts=[3, 3], recv_counts=[3, -1]), ValueError, "negative"),
        (lambda g: g.all_to_all(ONES, send_counts=[6], recv_counts=[6]), ValueError, "2 numbers"),
    ],
)
def test_bad_arguments_fail_at_the_call_and_harm_nothing(pair, call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(pair[0])
    assert results(group.all_reduce(np.array(1)) for group in pair) == [2, 2]


def assert_all_fail(handles, kind, cause):
    for handle in list(handles):
        with pytest.raises(kind, match=cause):
            handle.wait(TIMEOUT)
        assert handle.done()


@pytest.mark.parametrize(
    ("odd_call", "difference"),
    [
        (lambda group: group.all_reduce(np.ones(7)), r"all_reduce\(7 x float64, sum\)"),
        (lambda group: group.all_reduce(np.ones(1 << 20)), r"1048576 x float64, sum\)"),
        (lambda group: group.all_reduce(np.ones(6, "i8")), r"6 x int64, sum\)"),
        (lambda group: group.all_reduce(np.ones(6), "max"), r"max\)"),
        (lambda group: group.barrier(), r"barrier\(\)"),
    ],
)
def test_mismatched_calls_are_described_on_every_rank(trio, odd_call, difference):
    data = np.ones((2, 6))
    handles = [trio[0].all_reduce(data[0]), odd_call(trio[1]), trio[2].all_reduce(data[1])]
    assert_all_fail(handles, mrc.Error, f"mismatched calls: collective 1 .*{difference} on rank 1")
    assert_all_fail([group.barrier() for group in trio], mrc.Error, "mismatched calls")


@pytest.mark.parametrize("closes", [False, True])
def test_a_mismatch_with_a_rank_that_has_finished(closes):
    with local_groups(2) as (root, other):
        root.broadcast(np.ones(3)).wait(TIMEOUT)
        if closes:
            root.close()
        untouched = np.zeros(4)
        assert_all_fail(
            [other.broadcast(untouched)], mrc.Error, r"broadcast\(3 x float64, root 0\) on rank 0"
        )
        assert not untouched.any()


def test_a_mismatch_that_stalls_nobody_is_found_by_the_next_call():
    with local_groups(2) as groups:
        results(group.broadcast(np.ones(3), root=group.rank) for group in groups)
        assert_all_fail([group.barrier() for group in groups], mrc.Error, "collective 1 .*root 1")


def test_a_mismatch_that_stalls_nobody_is_found_by_closing():
    with local_groups(2) as groups:
        results(group.broadcast(np.ones(3), root=group.rank) for group in groups)
        groups[0].close()
        with pytest.raises(mrc.Error, match=r"mismatched calls: collective 1 .*root 1"):
            groups[1].close()


def close(group):
    try:
        group.close()
    except mrc.Error as error:
        return str(error)
    return ""


def test_a_mismatch_is_found_by_ranks_that_close_together():
    for _ in range(10):
        with local_groups(2) as groups:
            results(group.broadcast(np.ones(3), root=group.rank) for group in groups)
            assert "mismatched calls" in "".join(in_threads(close, groups))


@pytest.mark.parametrize("expected", [1, 3])
def test_uneven_counts_that_disagree(expected):
    with local_groups(2) as (first, second):
        first.all_to_all(np.ones(4), send_counts=[2, 2], recv_counts=[2, 2])
        handle = second.all_to_all(np.ones(4), send_counts=[2, 2], recv_counts=[expected, 2])
        assert_all_fail([handle], mrc.Error, f"rank 0 sent 16 bytes where rank 1 expected {8 * expected}")
        assert_all_fail([first.barrier()], mrc.Error, "mismatched calls")


def test_a_timeout_ends_the_wait_and_not_the_collective(pair):
    handle = pair[0].all_reduce(np.array(1))
    with pytest.raises(TimeoutError, match="all_reduce"):
        handle.wait(0.4)  # long enough for rank 0 to ask rank 1 what it is doing
    assert not handle.done()
    assert results([pair[1].all_reduce(np.array(2)), handle]) == [3, 3]


def test_a_rank_that_finishes_and_closes_first_breaks_nobody(trio):
    gathered = trio[0].gather(np.array(5))
    trio[1].gather(np.array(6))
    trio[1].close()
    time.sleep(0.3)  # rank 0 looks for lost ranks while it waits
    trio[2].gather(np.array(7))
    assert gathered.wait(TIMEOUT).tolist() == [5, 6, 7]


def test_what_a_closed_rank_sent_is_still_there():
    with local_groups(2) as (root, late):
        for value in range(20):
            root.broadcast(np.array(value))
        root.close()
        time.sleep(0.7)  # the idle rank notices
        assert results(late.broadcast(np.array(-1)) for _ in range(20)) == list(range(20))


def test_a_rank_that_leaves_too_soon_is_named(trio):
    trio[2].close()
    handles = [group.all_reduce(np.ones(1 << 16)) for group in trio[:2]]
    assert_all_fail(handles, mrc.ConnectionClosed, "rank 2 left the group without finishing collective 1")
    with pytest.raises(mrc.ConnectionClosed, match="closed"):
        trio[2].barrier()


def test_an_exception_leaves_the_group_without_waiting(trio):
    with pytest.raises(KeyError), trio[0]:
        handles = [trio[0].barrier(), trio[0].barrier(), trio[1].barrier()]
        raise KeyError
    assert handles[0].done()
    assert_all_fail(handles, mrc.ConnectionClosed, "rank 0 left the group")


def test_the_queue_is_bounded(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_QUEUED", 4)
    with local_groups(2) as (eager, slow):
        handles = []
        with pytest.raises(mrc.Error, match="4 collectives are already queued"):
            for _ in range(6):
                handles.append(eager.barrier())
        for handle in handles:
            assert results([slow.barrier(), handle]) == [None, None]


@pytest.mark.parametrize(
    ("record", "shown"),
    [
        (b"\5\xf0\xff\xf0red\x1b[31m\n", r"^red\\x1b\[31m\\x0a$"),
        (b"\2" + (1).to_bytes(8) + bytes(8) + b"\2\x1b!", r"barrier\(\) on rank 0 but \\x1b! on rank 1"),
        (b"\2" + (1).to_bytes(8) + bytes(8) + b"\3ab", "malformed"),
        (b"\2", "malformed"),
        (b"\5\1", "malformed"),
        (b"", "malformed"),
        (b'{"version": 1}', "one release"),
        (b"[" * 8000, "malformed"),
    ],
)
def test_what_a_peer_says_stays_text(record, shown):
    with local_groups(2) as (listener, speaker):
        speaker._comm.membership.connect(0).send(record, tag=0).wait(TIMEOUT)
        assert_all_fail([listener.barrier()], mrc.Error, shown)
