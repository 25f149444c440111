import contextlib

import pytest

import mrc
from tests.api.peers import abandon
from tests.netns.conftest import make_lab  # noqa: F401
from tests.trust.peer import Peer


@pytest.fixture
def open_endpoint():
    """A listening endpoint that uses loopback only."""
    opened = []

    def make(**options):
        opened.append(mrc.Endpoint(0, **{"interfaces": "127.0.0.1", "paths": 4, **options}))
        return opened[-1]

    yield make
    for endpoint in opened:
        abandon(endpoint)  # hand-made peers answer no farewell


@pytest.fixture
def open_peer():
    with contextlib.ExitStack() as sockets:

        def make(endpoint=None, **address):
            peer = Peer(endpoint and endpoint.port, **address)
            sockets.enter_context(peer.socket)
            return peer

        yield make
