"""Closing and exiting: queued work finishes, what is lost is said, and buffers are let go."""

import functools
import multiprocessing
import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest

import mrc
from tests.groups.ranks import TIMEOUT, local_groups, on_all, processes, python, results
from tests.groups.test_fabric import lab_groups


def test_closing_waits_for_as_long_as_the_queue_moves():
    with local_groups(2) as (early, late):
        early._comm.timeout = 0.5
        data = np.ones((2, 5))
        for index in range(5):
            early.all_reduce(data[0, index:][:1])
            threading.Timer(0.2 * (index + 1), late.all_reduce, [data[1, index:][:1]]).start()
        early.close()
        assert data[0].tolist() == [2] * 5


def test_closing_raises_what_it_abandons_once():
    with local_groups(2) as (early, _):
        early._comm.timeout = 0.1
        handle = early.barrier()
        with pytest.raises(mrc.ConnectionClosed, match=r"barrier\(\), after waiting 0.1 s for rank 1"):
            early.close()
        assert handle.done()
        early.close()


def test_a_failure_that_nobody_waited_for_is_raised_by_closing():
    with local_groups(2) as (careless, careful):
        careless.all_reduce(np.ones(2))
        with pytest.raises(mrc.Error, match="mismatched"):
            careful.barrier().wait(TIMEOUT)
        with pytest.raises(mrc.Error, match="mismatched"), careless:
            pass


def test_an_exception_reports_what_it_abandons(capsys):
    with local_groups(2) as (group, _), pytest.raises(KeyError), group:
        group.barrier()
        raise KeyError
    assert "rank 0 left the group without finishing collective 1" in capsys.readouterr().err


def test_sys_exit_is_no_failure():
    with local_groups(2) as (early, late):
        with pytest.raises(SystemExit), early:
            handle = early.all_reduce(np.array(1))
            threading.Timer(0.2, late.all_reduce, [np.array(2)]).start()
            raise SystemExit
        assert handle.wait(0) == 3


group = None  # in the ranks' processes


def join():
    global group
    group = mrc.Group.from_env(timeout=TIMEOUT)


def count(delay=0):
    time.sleep(delay)
    return int(group.all_reduce(np.array(1)).wait())


QUEUE_AND_EXIT = """import mrc, numpy
group = mrc.Group.from_env()
group._comm.timeout = {}
group.all_reduce(numpy.array(1))
{}"""


def test_exit_waits_for_a_late_rank():
    with processes(2) as (late, early):
        early.start(python, "-c", QUEUE_AND_EXIT.format(TIMEOUT, ""))
        late.run(join)
        assert late.run(count, 1.5) == 2
        assert early.result() == (0, "", "")


@pytest.mark.parametrize(("timeout", "last_line", "status"), [(0.2, "", 0), (1000, "1 / 0", 1)])
def test_exit_reports_what_it_abandons(timeout, last_line, status):
    with processes(2) as (absent, early):
        absent.start(join)
        result = early.run(python, "-c", QUEUE_AND_EXIT.format(timeout, last_line))
        assert result[0] == status and "rank 1 left the group without finishing collective 1" in result[2]


def queue_and_return():
    join()
    group.all_reduce(np.array(1))


def queue_in_a_thread():
    join()
    threading.Timer(0.1, group.all_reduce, [np.array(1)]).start()


def in_a_worker(function):
    worker = multiprocessing.get_context("fork").Process(target=function)
    worker.start()
    worker.join()
    return worker.exitcode


@pytest.mark.parametrize("function", [queue_and_return, queue_in_a_thread])
def test_a_multiprocessing_worker_finishes_its_queue(function):
    with processes(2) as (late, early):
        early.start(in_a_worker, function)
        late.run(join)
        assert late.run(count, 0.4) == 2
        assert early.result() == 0


def gather(delay, then_exit):
    time.sleep(delay)
    result = group.gather(np.array(group.rank)).wait()
    if then_exit:
        os._exit(0)
    return result


def test_a_rank_that_has_done_its_part_may_vanish():
    with processes(3, MRC_PEER_TIMEOUT="1") as (root, early, late):
        on_all([root, early, late], join)
        root.start(gather, 0, False)
        early.start(gather, 0, True)
        late.start(gather, 2, False)
        assert root.result().tolist() == [0, 1, 2]
        assert early.process.exitcode == 0


def test_a_collective_is_not_done_before_its_sends(make_lab):
    lab = make_lab(hosts=2, planes=1)
    with lab_groups(lab) as (root, other):
        with lab.hosts[1].black_hole() as hole:
            handle = root.broadcast(np.ones(1))
            with pytest.raises(TimeoutError):
                handle.wait(0.2)
        assert hole.packets
        assert results([handle, other.broadcast(np.zeros(1))]) == [1, 1]


@pytest.mark.parametrize("length", [3, 100_000])
@pytest.mark.parametrize("fails", [False, True])
def test_finished_collectives_hold_no_buffers(length, fails):
    with local_groups(2) as (first, second):
        source, array = bytearray(length), np.ones(length)
        handles = [first.all_gather(source), second.all_gather(bytearray(length + fails))]
        handles += [first.all_reduce(array), second.all_reduce(np.ones(length))]
        failures = 0
        for handle in handles:
            try:
                handle.wait(TIMEOUT)
            except mrc.Error:
                failures += 1
        assert failures == 4 * fails
        source.clear()  # BufferError if it is pinned
        gone = weakref.ref(array)
        del array, handles
        assert gone() is None


def test_a_signal_does_not_shorten_a_wait():
    with local_groups(2) as (early, late):
        handle, signals = early.barrier(), []
        before = signal.signal(signal.SIGUSR1, lambda *_: signals.append(None))
        threading.Timer(0.02, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
        started = time.monotonic()
        with pytest.raises(TimeoutError):
            handle.wait(0.3)
        signal.signal(signal.SIGUSR1, before)
        assert signals and time.monotonic() - started >= 0.3
        results([late.barrier(), handle])


def last_call_then_return(name, length):
    join()
    getattr(group, name)(np.ones(length)).wait()


@pytest.mark.parametrize("name", ["broadcast", "reduce", "all_reduce"])
@pytest.mark.parametrize("length", [1, 100_000])
def test_workers_may_return_right_after_their_last_collective(name, length):
    with processes(3) as ranks:
        for _ in range(3):
            assert (
                on_all(ranks, in_a_worker, functools.partial(last_call_then_return, name, length)) == [0] * 3
            )
