import asyncio

import pytest
import uvloop

import mrc
from tests.api.peers import PATIENCE, Pair, abandon, join
from tests.netns.conftest import make_lab  # noqa: F401


@pytest.fixture
def open_pair():
    """Makes connected endpoints on loopback, and closes them afterwards."""
    endpoints = []

    def make(host="127.0.0.1", **options):
        server = mrc.Endpoint(0, **options)
        endpoints.append(server)
        client = mrc.Endpoint(**options)
        endpoints.append(client)
        return Pair(client, server, *join(client, server, host))

    yield make
    for endpoint in endpoints:
        abandon(endpoint)


@pytest.fixture
def pair(open_pair):
    return open_pair()


@pytest.fixture(params=["1", "0"], ids=["shared memory", "network"])
def either_carrier(request, monkeypatch):
    monkeypatch.setenv("MRC_SHARED_MEMORY", request.param)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return lambda coroutine: request.param(asyncio.wait_for(coroutine, PATIENCE))
