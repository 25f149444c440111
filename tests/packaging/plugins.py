"""An NCCL job and an MPI job, which must load everything of mrc's from one place."""

import re
from pathlib import Path

from benchmarks.front_ends import snapshot
from benchmarks.mpi_job import PROGRAM, mpi_job
from benchmarks.nccl_job import nccl_job

SIZE = 1 << 20


def check(host, pid, site, plugin):
    loaded = set(re.findall(r"(?m)/.*/lib(?:mrc|nccl-net)-.*$", Path(f"/proc/{pid}/maps").read_text()))
    assert loaded == {f"{site}/mrc/lib/{name}" for name in (plugin, "libmrc-transport.so.0")}
    assert snapshot(host, pid)["totals"]["bytes_received"] >= SIZE


def run_both_from(lab, site):
    with nccl_job(lab, [SIZE], 0) as ranks:
        for stage in ("joined", "running", "reduced"):
            ranks[1].expect(stage)
        check(lab.hosts[1], ranks[1].child.pid, site, "libnccl-net-mrcudp.so")
    with mpi_job(lab, "mpich", [PROGRAM, "all-reduce", SIZE, 0]) as job:
        job.expect("running")
        check(lab.hosts[1], job.expect("finished")["pids"][1], site, "libfabric/libmrc-fi.so")
