"""Joining from the environment, and ranks that die, freeze, fork or are interrupted."""

import ctypes
import functools
import os
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest

import mrc
from tests.groups.ranks import EXAMPLES, TIMEOUT, free_port, launcher_variables, on_all, processes, python

group = handle = None  # in the ranks' processes


def join(timeout=TIMEOUT):
    global group
    group = mrc.Group.from_env(timeout=timeout)
    return group.rank, group.world_size


def count(length=1):
    global handle
    handle = group.all_reduce(np.ones(length))
    return wait()


def wait():
    return handle.wait()[-1]


def set_variable(name, value):
    os.environ[name] = value


def test_ranks_may_start_in_any_order_with_the_tcp_port_taken():
    with (
        socket.create_server(("127.0.0.1", free_port())) as store,
        processes(3, MASTER_PORT=str(store.getsockname()[1]), MRC_SECRET="shared") as ranks,
    ):
        for rank in reversed(ranks):
            rank.start(join)
            time.sleep(0.1)
        assert [rank.result() for rank in ranks] == [(0, 3), (1, 3), (2, 3)]
        assert on_all(ranks, count) == [3] * 3


def test_no_rank_is_given_the_master_port_as_a_source_port(make_lab):
    with make_lab(hosts=1, planes=1).hosts[0].enter():
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text(
            "40000 40619"
        )  # three ranks take most of it
        with processes(3, MASTER_PORT="40280") as ranks:
            for rank in reversed(ranks):
                rank.start(join)
                time.sleep(0.1)
            assert [rank.result() for rank in ranks] == [(0, 3), (1, 3), (2, 3)]


def test_a_master_port_that_is_taken():
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", 0))
        with processes(2, MASTER_PORT=str(other.getsockname()[1])) as ranks:
            ranks[0].start(join, 0.1)
            assert_all_raise(ranks[:1], mrc.ConnectError, "from MASTER_PORT, is in use")


def two_groups_then_a_third():
    with mrc.Group.from_env() as first, mrc.Group.from_env() as second:
        order = (first, second) if first.rank else (second, first)
        handles = {each: each.all_reduce(np.array(1 if each is first else 10)) for each in order}
        totals = [int(handles[first].wait()), int(handles[second].wait())]
    with mrc.Group.from_env() as third:
        return [*totals, int(third.all_reduce(np.array(100)).wait())]


def test_a_job_may_have_several_groups():
    with processes(3) as ranks:
        assert on_all(ranks, two_groups_then_a_third) == [[3, 30, 300]] * 3


def port():
    return group._comm._shared.endpoint.port


def peers():
    return [group._comm.membership.connect(1 - group.rank).peer.split(":")[0]]


def test_ports_can_be_fixed_for_a_firewall_and_one_host_uses_loopback(make_lab):
    host = make_lab(hosts=1, planes=2).hosts[0]
    variables = {"MRC_PORT": "5000", "MASTER_PORT": "5100", "MASTER_ADDR": host.ipv4, "MRC_INTERFACES": ""}
    with host.enter(), processes(2, **variables) as ranks:
        on_all(ranks, join)
        assert on_all(ranks, port) == [5000, 5001]
        assert on_all(ranks, peers) == [["127.0.0.1"]] * 2


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("RANK", "", "RANK not set.*torchrun"),
        ("RANK", "-1", "RANK must be a whole number"),
        ("RANK", "2", "last rank is 1"),
        ("WORLD_SIZE", "0", "1 to 1024 ranks"),
        ("MASTER_PORT", "70000", "MASTER_PORT is 70000"),
    ],
)
def test_bad_variables(monkeypatch, name, value, cause):
    for variable in (launcher_variables(0, 2, 1) | {name: value}).items():
        monkeypatch.setenv(*variable)
    with pytest.raises(ValueError, match=cause):
        mrc.Group.from_env()


def assert_all_raise(ranks, kind, cause):
    for rank in ranks:
        error = rank.error()
        assert isinstance(error, kind) and cause in str(error), repr(error)


def test_a_rank_that_never_comes_is_named():
    with processes(3) as (first, _, third):
        third.start(join)
        first.start(join, 2)
        assert_all_raise([first, third], mrc.ConnectError, "rank 1 of 3 did not reach rank 0")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("WORLD_SIZE", "4", "WORLD_SIZE is 3 on rank 0 but 4 on rank 1"),
        ("RANK", "2", "RANK=2 is claimed by both 127.0.0.1:"),
    ],
)
def test_launchers_that_disagree(name, value, cause):
    with processes(3) as ranks:
        ranks[1].run(set_variable, name, value)
        started = ranks if name == "RANK" else ranks[:2]
        for rank in started:
            rank.start(join)
        assert_all_raise(started, mrc.ConnectError, cause)


def test_a_wrong_secret_is_refused_and_the_right_one_still_gets_in():
    with processes(2, MRC_SECRET="right") as ranks:
        ranks[0].start(join)
        ranks[1].run(set_variable, "MRC_SECRET", "wrong")
        ranks[1].start(join)
        assert_all_raise(ranks[1:], mrc.ConnectError, "secret")
        ranks[1].run(set_variable, "MRC_SECRET", "right")
        assert ranks[1].run(join) == (1, 2)
        assert ranks[0].result() == (0, 2)


def count_until_it_fails(length):
    with group:
        while True:
            count(length)


@pytest.mark.parametrize(
    ("fate", "length"), [(signal.SIGKILL, 1), (signal.SIGKILL, 1 << 20), (signal.SIGSTOP, 1 << 20)]
)
def test_a_lost_rank_is_named_on_all_the_others(fate, length):
    """Most ranks are not its neighbours, and those that are leave as soon as they notice."""
    with processes(5, MRC_PEER_TIMEOUT="2") as ranks:
        on_all(ranks, join)
        assert on_all(ranks, count, length) == [5] * 5
        for rank in ranks:
            rank.start(count_until_it_fails, length)
        assert ranks[0].is_busy(0.1)
        os.kill(ranks.pop(3).process.pid, fate)
        assert_all_raise(ranks, mrc.PeerLost, "rank 3 was lost during collective")


def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)
    return count()


def test_a_busy_rank_is_not_a_lost_one():
    with processes(2, MRC_PEER_TIMEOUT="1") as ranks:
        on_all(ranks, join)
        ranks[0].start(count)
        assert ranks[1].run(hold_the_gil, 2) == 2
        assert ranks[0].result() == 2


def interrupt(rank, function):
    rank.start(function)
    assert rank.is_busy(0.3)
    os.kill(rank.process.pid, signal.SIGINT)
    assert isinstance(rank.error(), KeyboardInterrupt)


def test_ctrl_c_ends_the_wait_and_not_the_collective():
    with processes(2) as ranks:
        on_all(ranks, signal.signal, signal.SIGINT, signal.default_int_handler)
        interrupt(ranks[0], functools.partial(join, None))
        interrupt(ranks[1], functools.partial(join, None))
        on_all(ranks, join)
        interrupt(ranks[0], count)
        assert ranks[1].run(count) == 2
        assert ranks[0].run(wait) == 2


def use_in_a_child():
    if (child := os.fork()) == 0:
        try:
            group.barrier()
        except mrc.Error as error:
            group.close()
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1]


def test_a_forked_child_is_refused_and_disturbs_nothing():
    with processes(2) as ranks:
        on_all(ranks, join)
        assert ranks[0].run(use_in_a_child) == 0
        assert on_all(ranks, count) == [2, 2]


def test_the_example():
    with processes(3) as ranks:
        for rank, (status, output, errors) in enumerate(on_all(ranks, python, EXAMPLES / "all_reduce.py")):
            assert (status, errors) == (0, "")
            assert output.startswith(f"rank {rank} of 3: error ")
            assert float(output.split()[-1]) < 1e-9
