"""Clients that have left, or that dropped their connections, never lock out new ones."""

import os
import signal
import time

import pytest

import mrc
from tests.api.peers import PATIENCE, abandon, eventually, join, script

MAX_CONNECTIONS, MAX_DEPARTED = 4096, 1024


@pytest.fixture
def open_endpoint():
    opened = []

    def make(**options):
        opened.append(mrc.Endpoint(0, interfaces="127.0.0.1", paths=1, **options))
        return opened[-1]

    yield make
    for endpoint in opened:
        abandon(endpoint)


@pytest.mark.parametrize("server_keeps_them", [False, True], ids=["passive", "accepting"])
def test_thousands_of_clients_drop_their_connections_unclosed(open_endpoint, server_keeps_them):
    server, client, accepted = open_endpoint(), open_endpoint(), []
    server.register(marks := bytearray(MAX_CONNECTIONS + 300), name="marks")
    regular = client.connect(server.address, PATIENCE)
    remote = regular.region("marks")
    for number in range(1, len(marks)):
        client.connect(server.address, PATIENCE).write(b"\1", remote, offset=number).wait(PATIENCE)
        if server_keeps_them:
            accepted.append(server.accept(PATIENCE))
    regular.write(b"\1", remote).wait(PATIENCE)  # the oldest, and idle, but still held
    assert all(marks)


def leave_messages(client, server, numbers):
    for number in numbers:
        with client.connect(server.address, PATIENCE) as connection:
            connection.send(b"%d" % number)


def test_a_passive_server_forgets_the_oldest_unread_messages_and_says_so(open_endpoint):
    server, count = open_endpoint(), MAX_DEPARTED + 100
    leave_messages(open_endpoint(), server, range(count))
    assert [event.kind for event in server.events()].count("unread_dropped") == 1
    kept = [int(server.accept(0).recv().wait(0)) for _ in range(MAX_DEPARTED)]
    assert kept == list(range(100, count))


def test_a_server_that_accepts_slowly_refuses_clients_rather_than_lose_messages(open_endpoint):
    server, client = open_endpoint(peer_timeout=600), open_endpoint()
    join(client, server)[0].close()
    leave_messages(client, server, range(MAX_DEPARTED))
    with pytest.raises(mrc.ConnectError, match="waiting to be accepted"):
        client.connect(server.address, PATIENCE)
    assert server.accept(0).recv().wait(0) == b"0"
    leave_messages(client, server, [MAX_DEPARTED])
    kept = [int(server.accept(0).recv().wait(0)) for _ in range(MAX_DEPARTED)]
    assert kept == list(range(1, MAX_DEPARTED + 1))


def test_peer_timeout_holds_for_each_of_a_thousand_idle_connections(open_endpoint):
    source = """
        import sys, mrc
        endpoint = mrc.Endpoint(0, interfaces="127.0.0.1", paths=1, peer_timeout=600)
        print(endpoint.address)
        sys.stdin.read()
    """
    client = open_endpoint(peer_timeout=2)
    with script(source) as server:
        address = server.stdout.readline().strip()
        connections = [client.connect(address, PATIENCE) for _ in range(1000)]
        time.sleep(0.6)  # so that many are about to ping
        server.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED | os.WNOWAIT)
        stopped = time.monotonic()
        eventually(lambda: client.stats().connections < len(connections))
        assert time.monotonic() - stopped > 1.8
        eventually(lambda: client.stats().connections == 0)
    with pytest.raises(mrc.PeerLost, match="silent"):
        connections[-1].send(b"").wait(0)
