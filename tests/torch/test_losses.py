"""Jobs that outlive a rank, on any version of torch."""

import os
import signal
import sys
from subprocess import PIPE

import pytest
import torch.distributed as dist

import mrc.torch
from tests.groups.ranks import EXAMPLES, TIMEOUT, launcher_variables, on_all
from tests.torch.jobs import job
from tests.torch.test_lifecycle import total

STEPS = 150


def test_ddp_on_three_hosts_survives_a_plane_cut_and_then_a_killed_rank(make_lab):
    lab = make_lab(hosts=3)
    first, doomed, last = (
        host.popen(
            [sys.executable, EXAMPLES / "elastic_training.py", "--steps", str(STEPS)],
            env=os.environ
            | launcher_variables(rank, 3, 29500, lab.hosts[0].ipv4)
            | {"OMP_NUM_THREADS": "1", "HOME": f"/dev/null/{rank}", "XDG_CONFIG_HOME": ""},
            stdout=PIPE,
            stderr=PIPE,
            text=True,
        )
        for rank, host in enumerate(lab.hosts)
    )
    assert any(line.startswith("step 10 on 3") for line in first.stdout), first.stderr.read()
    with lab.planes[1].black_hole() as cut:
        assert any(line.startswith("step 40 on 3") for line in first.stdout), first.stderr.read()
        assert cut.packets > 0
        doomed.kill()
        (lines, errors), (others, more_errors) = (
            (rank.stdout.readlines(), rank.stderr.read()) for rank in (first, last)
        )
    assert [first.wait(TIMEOUT), last.wait(TIMEOUT)] == [0, 0], errors + more_errors
    assert "mrc: " not in errors + more_errors
    assert others[0].startswith("going on with ranks [0, 2]") and lines[-2].startswith(f"step {STEPS} on 2")
    steps = [int(line.split()[1]) for line in lines if line.startswith("step")]
    assert steps == list(range(41, STEPS + 1))
    assert lines[-1] == others[-1] and "nan" not in lines[-1]


def fail_and_ask(min_size=None):
    with pytest.raises(dist.DistBackendError):
        total()
    return mrc.torch.lost_ranks(min_size=min_size)


def go_on(ranks):
    return total(dist.new_group(ranks, use_local_synchronization=True))


def test_survivors_agree_on_a_dead_rank_and_a_frozen_one():
    with job(5, MRC_PEER_TIMEOUT="2") as ranks:
        ranks[1].process.kill()
        os.kill(ranks[3].process.pid, signal.SIGSTOP)
        for rank in ranks[::2]:
            rank.start(fail_and_ask, 4)
        assert all("only 3 of 5 ranks are left" in str(rank.error()) for rank in ranks[::2])
        assert on_all(ranks[::2], mrc.torch.lost_ranks) == [[1, 3]] * 3
        assert on_all(ranks[::2], go_on, [0, 2, 4]) == [9] * 3
        on_all(ranks[::2], dist.destroy_process_group)


def ask_about_other_groups():
    for group in dist.new_group(backend="gloo"), dist.GroupMember.NON_GROUP_MEMBER:
        with pytest.raises(ValueError, match="with the mrc backend"):
            mrc.torch.lost_ranks(group)
    return mrc.torch.lost_ranks()


def test_only_mrc_groups_can_say():
    with job(1) as (rank,):
        assert rank.run(ask_about_other_groups) == []
