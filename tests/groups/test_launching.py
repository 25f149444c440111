"""Jobs as launchers start them: late masters, unspecified and loopback addresses, fixed ports, clones."""

import os
import subprocess
import sys
import time

import pytest

import mrc
from mrc._collectives import shared_endpoint
from mrc._transport import generate_key
from tests.groups.ranks import TIMEOUT, launcher_variables, on_all, processes
from tests.groups.test_fabric import check_all_reduce, lab_groups
from tests.groups.test_processes import assert_all_raise, count, join, port, set_variable
from tests.needs import need_tools


@pytest.mark.parametrize("master", ["0.0.0.0", "::", "[::]", " localhost "])
def test_masters_that_mean_this_host(make_lab, master):
    with make_lab(hosts=1, planes=1).hosts[0].enter(), processes(2, MASTER_ADDR=master) as ranks:
        on_all(ranks, join)
        assert on_all(ranks, count) == [2, 2]


def test_rank_0_on_another_host_than_the_master_address_says_so(make_lab):
    lab = make_lab(hosts=2, planes=1)
    for host, is_elsewhere in zip(lab.hosts, [False, True], strict=True):
        with lab.hosts[0].enter(), processes(2, MASTER_ADDR=host.ipv4) as (first, _):
            first.start(join, 0.2)
            error = str(first.error())
        assert "did not reach rank 0" in error
        assert ("is no address of rank 0's host" in error) == is_elsewhere


LATE_NAME = """import subprocess, sys
subprocess.run(["mount", "--bind", sys.argv[1], "/etc/hosts"], check=True)
import mrc
print("starting", flush=True)
with mrc.Group.from_env(timeout=20) as group:
    group.barrier().wait()
"""


def test_a_master_whose_name_and_listener_come_late(make_lab, tmp_path):
    need_tools("unshare", "mount")
    (hosts := tmp_path / "hosts").write_text("")
    with make_lab(hosts=1, planes=1).hosts[0].enter(), processes(2, MASTER_PORT="29500") as (master, _):
        variables = (
            os.environ | launcher_variables(1, 2, 29500, "job-master-0") | {"MRC_INTERFACES": "127.0.0.1"}
        )
        command = ["unshare", "--mount", sys.executable, "-c", LATE_NAME, hosts]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as worker:
            worker.stdout.readline()
            time.sleep(0.3)
            hosts.write_text("127.0.0.1 job-master-0\n")
            time.sleep(0.5)
            assert worker.poll() is None
            master.run(join_and_meet)
        assert worker.returncode == 0


def join_and_meet():
    with mrc.Group.from_env(timeout=TIMEOUT) as group:
        group.barrier().wait()


@pytest.mark.parametrize("master", ["127.0.0.1", "::1", "localhost"])
def test_a_job_on_loopback_cannot_be_reached_from_outside(make_lab, master):
    inside, outside = make_lab(hosts=2, planes=1).hosts
    with outside.enter():
        visitor = mrc.Endpoint()
    with (
        visitor,
        inside.enter(),
        processes(2, MASTER_ADDR=master, MASTER_PORT="29500", MRC_INTERFACES="") as ranks,
    ):
        ranks[0].start(join)
        with pytest.raises(mrc.ConnectError):
            visitor.connect((inside.ipv4, 29500), 0.3)
        ranks[1].run(join)
        ranks[0].result()
        assert on_all(ranks, count) == [2, 2]
        for data_port in on_all(ranks, port):
            with pytest.raises(mrc.ConnectError):
                visitor.connect((inside.ipv4, data_port), 0.1)


def test_the_rendezvous_is_not_fenced_in_by_the_variable(make_lab, monkeypatch):
    lab = make_lab(hosts=2, planes=2)
    monkeypatch.setenv("MRC_INTERFACES", "p1")
    with lab_groups(lab) as groups:
        check_all_reduce(groups, 1)


def test_rank_0_says_that_it_refused_a_key():
    with processes(2, MRC_SECRET=generate_key()) as ranks:
        ranks[1].run(set_variable, "MRC_SECRET", generate_key())  # a passphrase takes long to stretch
        ranks[0].start(join, 3)
        started = time.monotonic()
        ranks[1].start(join)
        assert isinstance(ranks[1].error(), mrc.ConnectError) and time.monotonic() - started < TIMEOUT / 2
        assert_all_raise(ranks[:1], mrc.ConnectError, "their key may differ")


@pytest.mark.parametrize("variable", ["SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "NO_SUCH_NUMBER"])
def test_fixed_ports_without_local_rank(make_lab, variable):
    with make_lab(hosts=1, planes=1).hosts[0].enter(), processes(3, MRC_PORT="5000", LOCAL_RANK="") as ranks:
        for number, rank in enumerate(ranks):
            rank.run(set_variable, variable, str(number))
        on_all(ranks, join)
        assert sorted(on_all(ranks, port)) == [5000, 5001, 5002]


def test_clones_of_one_machine_reach_each_other(make_lab, monkeypatch):
    """Each finds its own endpoint on loopback, at the other's port."""
    lab = make_lab(hosts=2, planes=1)
    monkeypatch.setenv("MRC_PORT", "5000")
    monkeypatch.setattr(shared_endpoint, "_host_identity", lambda _: "one snapshot")
    with lab_groups(lab) as groups:
        check_all_reduce(groups, 1 << 16)
    assert lab.hosts[1].nics[0].counters().tx_bytes > 1 << 18
