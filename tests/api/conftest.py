import pytest

import mrc
from tests.api.peers import Pair, join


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
        endpoint._service.close(0)


@pytest.fixture
def pair(open_pair):
    return open_pair()
