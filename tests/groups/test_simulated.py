"""The largest group, in virtual time."""

import math

import numpy as np
import pytest
from mrc._tools.sim._core import ffi, lib

from mrc._tools.sim._network import cluster
from tests.groups.test_averages import extremes

RANKS = lib.MRC_MAX_RANKS
SECOND = 10**9


class Job:
    def __init__(self, ranks, hosts=None):
        config = cluster(ranks, planes=1, paths=4).to_c(seed=1)
        config.engine.peer_timeout_ns = SECOND
        self.ranks, self.sim = ranks, lib.mrc_sim_create(config)
        self.job = lib.mrc_sim_job_create(self.sim, ranks, hosts or ffi.NULL)
        self.run()

    def close(self):
        lib.mrc_sim_job_destroy(self.job)
        lib.mrc_sim_destroy(self.sim)

    def run(self, seconds=5):
        began = lib.mrc_sim_now(self.sim)
        lib.mrc_sim_job_run(self.job, began + int(seconds * SECOND))
        return (lib.mrc_sim_now(self.sim) - began) / SECOND

    def all_reduce(self, data, kind, op=lib.MRC_SUM, ranks=None, **fields):
        for rank in ranks or range(self.ranks):
            own = ffi.from_buffer(data[rank]), data[rank].nbytes
            call = {"kind": lib.MRC_ALL_REDUCE, "type": kind, "op": op, "own": own, **fields}
            assert (
                lib.mrc_sim_job_post(self.job, rank, ffi.new("struct mrc_collective *", call)) == lib.MRC_OK
            )
        return self.run()

    def states(self):
        return [lib.mrc_sim_job_get_rank(self.job, rank) for rank in range(self.ranks)]

    def total(self, counter):
        return sum(getattr(state.stats, counter) for state in self.states())

    def idle_packets_per_second(self):
        self.run(1)
        before = lib.mrc_sim_get_counters(self.sim).sent
        self.run(2)
        return (lib.mrc_sim_get_counters(self.sim).sent - before) / 2


@pytest.fixture
def make_job():
    jobs = []
    yield lambda *arguments: jobs.append(Job(*arguments)) or jobs[-1]
    for job in jobs:
        job.close()


def test_the_most_ranks_join_and_average_their_extremes(make_job):
    job = make_job(RANKS)
    assert job.total("connections") <= 4 * RANKS
    types = {
        "u1": "UINT8",
        "i4": "INT32",
        "i8": "INT64",
        "u8": "UINT64",
        "f2": "FLOAT16",
        "f4": "FLOAT32",
        "f8": "FLOAT64",
    }
    for dtype, name in types.items():
        values = extremes(np.dtype(dtype))
        data = np.tile(values, (RANKS, 1))
        duration = job.all_reduce(data, getattr(lib, f"MRC_{name}"), lib.MRC_AVG)
        assert (data == values).all(), dtype
    assert duration < 200e-6  # ten steps
    assert job.total("connections") <= (math.log2(RANKS) + 2) * RANKS


def test_the_most_ranks_all_name_a_frozen_one(make_job):
    job, data = make_job(RANKS), np.ones((RANKS, 1))
    pause = {"kind": lib.MRC_SIM_SET_PAUSED, "host": 677, "leaf": -1, "spine": -1, "amount": 1}
    lib.mrc_sim_apply(job.sim, ffi.new("struct mrc_sim_change *", pause))
    assert job.all_reduce(data, lib.MRC_FLOAT64, ranks=[rank for rank in range(RANKS) if rank != 677]) < 2.5
    failures = [(state.status, ffi.string(state.failure)[:17]) for state in job.states()]
    assert failures.count((lib.MRC_E_PEER_LOST, b"rank 677 was lost")) == RANKS - 1


def test_the_most_ranks_in_two_levels(make_job):
    hosts = RANKS // 8
    job = make_job(RANKS, [rank % hosts for rank in range(RANKS)])
    data = np.add.outer(np.arange(RANKS), np.arange(64)).astype("i4")
    expected = data.sum(0)
    job.all_reduce(data, lib.MRC_INT32, algorithm=lib.MRC_FEWEST_BYTES)
    assert (data == expected).all()
    assert job.total("bytes_sent_away") == 2 * (hosts - 1) * data[0].nbytes


def test_idle_packets_grow_with_the_ranks_and_not_their_square(make_job):
    small, large = (make_job(ranks).idle_packets_per_second() for ranks in (32, 128))
    assert large < 2000 and large < 4.5 * small
