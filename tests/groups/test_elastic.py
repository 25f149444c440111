"""Groups that go on without a rank, and that take in a replacement."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mrc
from tests.groups.ranks import EXAMPLES, TIMEOUT, in_threads, local_groups, on_all, processes, python, results
from tests.groups.test_fabric import check_all_reduce, lab_groups

group = None  # in the ranks' processes


def join(address=None):
    global group
    group = mrc.Group.join(address, timeout=TIMEOUT) if address else mrc.Group.from_env(timeout=TIMEOUT)
    return group.address


def roll_call():
    """Who is there, by the numbers that the launcher gave."""
    total = group.all_reduce(np.ones(100_000)).wait()
    assert (total == group.world_size).all()
    return group.all_gather(np.array(int(os.environ["RANK"]))).wait().tolist()


def survive():
    with pytest.raises(mrc.PeerLost, match="was lost"):
        while True:
            roll_call()
    while True:
        try:
            return group.shrink(timeout=TIMEOUT).previous_ranks, roll_call()
        except mrc.PeerLost:
            pass


def strike(ranks, victims, fate):
    for rank in ranks:
        rank.start(survive)
    assert ranks[0].is_busy(0.05)
    for victim in victims:
        os.kill(ranks[victim].process.pid, fate)
    return [rank for number, rank in enumerate(ranks) if number not in victims]


@pytest.mark.parametrize(
    ("size", "victims", "fate"),
    [
        (2, [0], signal.SIGKILL),
        (4, [2], signal.SIGKILL),
        (4, [0], signal.SIGSTOP),
        (11, [0, 1, 2, 7, 8, 9], signal.SIGKILL),
    ],
)
def test_survivors_go_on_in_order(size, victims, fate):
    with processes(size, MRC_PEER_TIMEOUT="1" if fate == signal.SIGSTOP else "10") as ranks:
        on_all(ranks, join)
        kept = [number for number in range(size) if number not in victims]
        assert [rank.result()[1] for rank in strike(ranks, victims, fate)] == [kept] * len(kept)


def grow(*arguments):
    return group.grow(*arguments).previous_ranks


def test_a_replacement_joins_at_any_rank_and_the_group_can_shrink_again():
    with processes(4, WORLD_SIZE="3") as (*ranks, spare):
        addresses = on_all(ranks, join)
        ranks = strike(ranks, [0], signal.SIGKILL)
        assert [rank.result() for rank in ranks] == [([1, 2], [1, 2])] * 2
        assert on_all(ranks, grow) == [[1, 2]] * 2  # nobody has asked, so nothing has changed
        spare.start(join, addresses[2])
        assert on_all(ranks, grow, 1) == [[0, 1, None]] * 2
        spare.result()
        assert on_all([*ranks, spare], roll_call) == [[1, 2, 3]] * 3
        ranks = strike([*ranks, spare], [1], signal.SIGKILL)
        assert [rank.result() for rank in ranks] == [([0, 2], [1, 3])] * 2


def test_a_rank_that_has_closed_is_left_out(trio):
    trio[1].close()
    survivors = in_threads(mrc.Group.shrink, trio[::2])
    assert survivors == trio[::2] and [each.rank for each in survivors] == [0, 1]
    check_all_reduce(survivors, 10)
    with pytest.raises(mrc.ConnectionClosed, match="the group is closed"):
        trio[1].shrink()


def outcome(call):
    try:
        return call()
    except (mrc.Error, TimeoutError) as error:
        return f"{type(error).__name__}: {error}"


def test_a_rank_that_is_late_to_shrink_is_named_and_all_can_try_again(trio):
    first = in_threads(lambda each: outcome(lambda: each.shrink(timeout=2 if each.rank else 0.5)), trio[:2])
    assert first == ["ConnectError: rank 2 did not call shrink() within 0.5 s"] * 2
    with pytest.raises(mrc.ConnectError, match="rank 0 did not gather the survivors"):
        trio[2].shrink(timeout=0.1)
    check_all_reduce(in_threads(mrc.Group.shrink, trio), 10)
    assert trio[0].previous_ranks == [0, 1, 2]


def test_only_one_side_of_a_partition_goes_on(make_lab):
    lab = make_lab(hosts=3, planes=2)
    with lab_groups(lab, peer_timeout=0.5) as groups, lab.hosts[0].black_hole() as hole:
        for handle in [each.barrier() for each in groups]:
            with pytest.raises(mrc.PeerLost):
                handle.wait(TIMEOUT)
        alone, *others = in_threads(lambda each: outcome(each.shrink), groups)
        assert "ranks 1, 2 may be cut off" in alone and hole.packets
        check_all_reduce(others, 1000)
        with pytest.raises(mrc.ConnectError, match="only 1 of 3 ranks are left, and min_size is 2"):
            groups[0].shrink(min_size=2)
        assert groups[0].shrink(min_size=1).world_size == 1


def test_several_join_at_once_and_one_that_gave_up_does_not():
    with local_groups(2) as groups, ThreadPoolExecutor() as pool:
        with pytest.raises(mrc.ConnectError, match=r"did not call grow\(\) within 0.2 s"):
            mrc.Group.join(groups[0].address, timeout=0.2)
        late = in_threads(lambda each: outcome(lambda: each.grow(1, timeout=0.1)), groups)
        assert late == ["TimeoutError: 0 of 1 processes asked to join within 0.1 s"] * 2
        joining = [pool.submit(mrc.Group.join, groups[at].address, timeout=TIMEOUT) for at in (0, 1, 1)]
        in_threads(lambda each: each.grow(3), groups)
        everybody = sorted(groups + [each.result() for each in joining], key=lambda each: each.rank)
        assert [list(each) for each in results(g.all_gather(np.array(g.rank)) for g in everybody)] == [
            [*range(5)]
        ] * 5
        in_threads(mrc.Group.close, everybody)


def test_a_replacement_on_another_host_joins_but_not_one_confined_to_loopback(make_lab):
    lab = make_lab(hosts=3, planes=2)

    def join_from(host, address):
        with lab.hosts[host].enter():
            return mrc.Group.join(address, timeout=TIMEOUT)

    with (
        lab_groups(lab, [(0, lab.hosts[0].ipv4), (1, lab.hosts[0].ipv4)]) as groups,
        ThreadPoolExecutor() as pool,
    ):
        confined = pool.submit(join_from, 0, f"localhost:{groups[0]._shared.endpoint.port}")
        while not confined.done():
            in_threads(mrc.Group.grow, groups)
        assert "not confined to loopback" in str(confined.exception())
        joining = pool.submit(join_from, 2, groups[1].address)
        in_threads(lambda each: each.grow(1), groups)
        with joining.result() as newcomer:
            check_all_reduce([*groups, newcomer], 1 << 16)


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda group: group.shrink(min_size=0), ValueError),
        (lambda group: group.shrink(timeout="soon"), TypeError),
        (lambda group: group.grow(-1), ValueError),
        (lambda group: group.grow(1024), ValueError),
        (lambda group: group.join(("host", 1)), TypeError),
        (lambda group: group.join("127.0.0.1:0"), ValueError),
    ],
)
def test_bad_arguments_leave_the_group_as_it_was(call, kind):
    with local_groups(1) as (alone,):
        with pytest.raises(kind):
            call(alone)
        assert alone.all_reduce(np.array(1)).wait(TIMEOUT) == 1


@pytest.mark.parametrize("other", [lambda group: group.barrier().wait(TIMEOUT), lambda group: group.grow(1)])
def test_a_rank_that_does_not_grow_alike_is_named(other):
    def call(group):
        with pytest.raises(mrc.Error, match=r"mismatched calls: .*grow\(0\) on rank 0"):
            other(group) if group.rank else group.grow()

    with local_groups(2) as groups:
        in_threads(call, groups)


def test_the_example():
    with processes(3) as ranks:
        outputs = on_all(ranks, python, EXAMPLES / "elastic.py", "--kill-rank", "0")
    assert outputs[0][0] == -signal.SIGKILL
    for rank, (status, output, errors) in enumerate(outputs[1:]):
        assert (status, errors) == (0, "")
        assert "rank 0 was lost" in output and f"rank {rank} of 2: error" in output
        assert float(output.split()[-1]) < 1e-9
