"""A rank reaches the endpoint that an address record names, and a failed attempt can be made again."""

import contextlib

import numpy as np
import pytest

import mrc
from mrc._collectives import Communicator, Deadline, SharedEndpoint, as_buffer, records
from tests.groups.ranks import TIMEOUT, in_threads, results


@pytest.fixture
def endpoints():
    with contextlib.ExitStack() as stack:
        endpoints = [SharedEndpoint(interfaces="127.0.0.1", paths=16) for _ in range(3)]
        for each in endpoints:
            stack.callback(each.release)
        yield endpoints


@pytest.mark.parametrize("loopback_first", [False, True])
def test_another_endpoint_on_the_port_is_not_taken_for_the_rank(endpoints, loopback_first):
    listener, dialler, _ = endpoints
    dialler._has_loopback = loopback_first
    fields = records.decode(listener.address_record()) | {"loopback": loopback_first}
    fields["address"] = fields["address"].partition("#")[0] + "#0123456789abcdef"
    cards = [records.encode(**fields), dialler.address_record()]
    with pytest.raises(mrc.ConnectError, match=r"cannot reach rank 0: .*another endpoint answers"):
        dialler.join("group", 1, 2, cards.__getitem__, Deadline(TIMEOUT))
    assert listener.endpoint.stats().connections == 0


def join(endpoints, rank, timeout=TIMEOUT):
    cards, shared = [each.address_record() for each in endpoints], endpoints[rank]
    membership = shared.join("one name", rank, len(cards), cards.__getitem__, Deadline(timeout))
    shared.acquire()
    return Communicator(shared, rank, membership, [f"rank {rank}" for rank in range(len(cards))], TIMEOUT)


@pytest.mark.parametrize("failures", [[0, 1, 2], [2, 1, 0], [1, 1]])
def test_attempts_that_failed_leave_nothing_behind(endpoints, failures):
    for rank in failures:
        others = ", ".join(str(other) for other in range(3) if other != rank)
        with pytest.raises(mrc.ConnectError, match=f"ranks {others} did not connect to rank {rank}"):
            join(endpoints, rank, 0.1)
    comms, data = in_threads(lambda rank: join(endpoints, rank), range(3)), np.ones((3, 1))
    plans = [comm.planner.all_reduce(as_buffer(data[comm.rank], writable=True), "sum") for comm in comms]
    results(comm.submit(plan, None) for comm, plan in zip(comms, plans, strict=True))
    assert data.tolist() == [[3]] * 3
    in_threads(Communicator.close, comms)
