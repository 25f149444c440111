"""An endpoint's address reaches that endpoint and no other."""

import pytest

import mrc
import mrc.aio
from tests.api.peers import PATIENCE


@pytest.fixture
def restarted():
    """The address of an endpoint that has closed, and its successor on the same port."""
    with mrc.Endpoint(0, interfaces="127.0.0.1") as first:
        stale = first.address
    with mrc.Endpoint(first.port, interfaces="127.0.0.1") as second:
        yield stale, second


def test_an_address_does_not_reach_a_successor_but_its_host_and_port_do(restarted):
    stale, successor = restarted
    with mrc.Endpoint() as client:
        with pytest.raises(mrc.ConnectError, match="another endpoint answers"):
            client.connect(stale, timeout=None)
        assert successor.stats().connections == 0
        client.connect(stale.partition("#")[0], PATIENCE).send(b"plain")
        assert successor.accept(PATIENCE).recv().wait(PATIENCE) == b"plain"


def test_asyncio_refuses_a_successor_too(restarted, run):
    async def main():
        async with mrc.aio.Endpoint() as client:
            await client.connect(restarted[0], timeout=None)

    with pytest.raises(mrc.ConnectError, match="another endpoint answers"):
        run(main())


@pytest.mark.parametrize("threads", [1, 3])
def test_a_bystander_that_is_listed_first_gets_no_connection(open_pair, threads):
    pair, bystander = open_pair(interfaces="lo", threads=threads), open_pair().server
    address = f"127.0.0.1:{bystander.port},{pair.server.address}"
    for number in range(20):
        with pair.client.connect(address, PATIENCE) as connection:
            connection.send(bytes([number]))
        assert pair.server.accept(PATIENCE).recv().wait(PATIENCE) == bytes([number])
    assert bystander.stats().refused_connections >= 20


@pytest.mark.parametrize("instance", ["", "0123456789abcde", "0123456789abcdeg"])
def test_a_damaged_instance_is_not_taken_for_any_endpoint(pair, instance):
    with pytest.raises(ValueError, match="damaged"):
        pair.client.connect(f"127.0.0.1:{pair.server.port}#{instance}")
