"""A rank reaches the endpoint that an address record names, and no other."""

import contextlib
import itertools

import pytest

import mrc
from mrc._collectives import records, shared_endpoint
from mrc._collectives.timers import Deadline
from tests.groups.ranks import TIMEOUT


@pytest.fixture(params=["127.0.0.1", "address in the record"])
def endpoints(request):
    """A dialler, a listener, and the address record of an endpoint that had the listener's port before it."""
    with contextlib.ExitStack() as stack:
        dialler, listener = (
            shared_endpoint.SharedEndpoint(interfaces="127.0.0.1", paths=16) for _ in range(2)
        )
        for each in dialler, listener:
            stack.callback(each.release)
            each._loopback = "one host" if request.param == "127.0.0.1" else ""
        fields = records.decode(listener.address_record())
        fields["address"] = fields["address"].partition("#")[0] + "#0123456789abcdef"
        yield dialler, listener, records.encode(**fields)


def test_another_endpoint_on_the_port_is_not_taken_for_the_rank(endpoints, monkeypatch):
    dialler, listener, stale = endpoints
    monkeypatch.setattr(shared_endpoint, "_DIAL_SECONDS", 0.5)
    with pytest.raises(mrc.ConnectError, match=r"cannot reach rank 0: .*another endpoint answers"):
        dialler.join("group", 1, 2, lambda _: stale, Deadline(TIMEOUT))
    with pytest.raises(TimeoutError):
        listener.endpoint.accept(0)


def test_a_restarted_rank_is_reached_once_its_address_record_is_replaced(endpoints):
    dialler, listener, stale = endpoints
    stored = itertools.chain([stale] * 3, itertools.repeat(listener.address_record()))
    dialled = dialler.join("group", 1, 2, lambda _: next(stored), Deadline(TIMEOUT))
    accepted = listener.join("group", 0, 2, None, Deadline(TIMEOUT))
    dialled[0].send(b"hello", tag=9)
    assert accepted[1].recv(tag=9).wait(TIMEOUT) == b"hello"
