import contextlib

import pytest

from tests.api.conftest import open_pair, pair
from tests.api.peers import PATIENCE

__all__ = ["open_pair", "pair"]


@pytest.fixture(params=["region", "receive"])
def filling(request, pair):
    """A block in which mrc uses a buffer. At its end the peer fills the buffer with ones, and mrc lets go."""

    @contextlib.contextmanager
    def use(buffer, nbytes):
        if request.param == "region":
            with pair.server.register(buffer, name="buffer"):
                yield
                pair.outgoing.write(b"\1" * nbytes, pair.outgoing.region("buffer")).wait(PATIENCE)
        else:
            receive = pair.incoming.recv(into=buffer)
            yield
            pair.outgoing.send(b"\1" * nbytes)
            assert receive.wait(PATIENCE) == nbytes
            del receive

    return use
