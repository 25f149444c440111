"""MPICH and Open MPI, on a host for each rank."""

import re
from pathlib import Path

import pytest

from benchmarks.case import RunFailed
from benchmarks.front_ends import bytes_received, fetched
from benchmarks.mpi_job import PROGRAM, mpi_job

MPIS = pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
MIB = 1 << 20
# Ranks that spin would keep each other off the cores.
POLITE = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


def finish(job):
    job.release()
    job.expect("exited")
    assert job.child.wait() == 0 and "mrc:" not in job.log, job.log


@MPIS
@pytest.mark.parametrize(
    "files",
    ["test_p2p_buf test_p2p_obj test_p2p_buf_matched test_cco_buf test_cco_obj", "test_rma"],
)
def test_mpi4py_passes_its_own_tests_and_mrc_carries_them(make_lab, mpi, files):
    lab = make_lab(planes=2, rate=None, offloads=True)
    for host in lab.hosts:
        host.discard('oifname "p0" meta l4proto tcp', hook="output")
    arguments = [
        Path(__file__).with_name("suite.py"),
        fetched("mpi4py-4.1.2/test"),
        "-q",
        "-k",
        "*World.*",
        *files.split(),
    ]
    with mpi_job(lab, mpi, arguments, settings={**POLITE, "MRC_INTERFACES": "p0"}) as job:
        job.expect("running")
        report = job.expect("finished", 100)
        assert min(report["passed"]) >= 10, job.log
        carried, launchers = (nic.counters().rx_bytes for nic in lab.hosts[1].nics)
        assert bytes_received(lab.hosts[1], report["pids"][1]) > 100_000
        assert launchers < carried / 10
        finish(job)


@MPIS
def test_an_all_reduce_loop_finishes_through_a_plane_cut_and_loss(lab, mpi):
    with mpi_job(lab, mpi, [PROGRAM, "all-reduce", 2 * MIB, 0.5], settings=POLITE) as job:
        job.expect("running")
        with lab.planes[0].black_hole() as hole, lab.planes[1].drop(0.02) as loss:
            report = job.expect("finished")
            received = bytes_received(lab.hosts[0], report["pids"][0])
            finish(job)
    assert hole.packets and loss.packets
    assert received >= report["rounds"] * 2 * MIB


def test_ranks_connect_although_the_plane_that_names_them_is_dead(lab):
    arguments = [PROGRAM, "all-reduce", MIB, 0]
    with (
        lab.planes[0].black_hole() as hole,
        mpi_job(lab, "mpich", arguments, per_host=2, settings=POLITE) as job,
    ):
        job.expect("running")
        job.expect("finished")
        finish(job)
    assert hole.packets


@MPIS
def test_ranks_with_different_keys_fail_and_say_why(lab, mpi):
    program = "import os, runpy; os.environ['MRC_SECRET'] = str(os.getpid()); "
    program += f"runpy.run_path({str(PROGRAM)!r}, None, '__main__')"
    with mpi_job(lab, mpi, ["-m", "mpi4py", "-c", program, "ping-pong", 8, 0], settings=POLITE) as job:
        with pytest.raises(RunFailed, match="exited"):
            job.expect("running")
        assert job.child.wait() != 0
        assert re.search("mrc: the connection to .*different secrets", job.log), job.log


@MPIS
def test_a_bad_setting_fails_the_start_with_its_cause_and_no_crash(lab, mpi):
    with mpi_job(lab, mpi, [PROGRAM, "ping-pong", 8, 0], settings={"MRC_INTERFACES": "eth9"}) as job:
        with pytest.raises(RunFailed, match="exited"):
            job.expect("running")
        assert job.child.wait() != 0 and "mrc: MRC_INTERFACES is 'eth9'" in job.log, job.log
        assert "received signal" not in job.log, job.log


def test_a_job_whose_peers_are_lost_fails_and_says_why(lab):
    settings = {**POLITE, "MRC_INTERFACES": "p0", "MRC_PEER_TIMEOUT": "1"}
    with mpi_job(lab, "mpich", ["-m", "mpi4py", PROGRAM, "ping-pong", 8, 60], settings=settings) as job:
        job.expect("running")
        with lab.planes[0].black_hole() as hole, pytest.raises(RunFailed, match="exited"):
            job.expect("finished")
        assert job.child.wait() != 0 and "mrc: the connection to" in job.log
    assert hole.packets
