import contextlib
import os

import pytest

import mrc
from tests.api.peers import abandon
from tests.netns.conftest import make_lab  # noqa: F401
from tests.trust.peer import SECRET, Peer


@pytest.fixture(autouse=True)
def _no_key_and_no_variables(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MRC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def open_endpoint():
    """A listening endpoint that uses loopback only."""
    opened = []

    def make(port=0, **options):
        opened.append(
            mrc.Endpoint(port, **{"interfaces": "127.0.0.1", "paths": 4, "secret": SECRET, **options})
        )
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
