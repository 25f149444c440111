"""The scenarios of test_limits.py. Each gets a server, a client and the megabytes that it is listed with."""

import os
import resource
import sys
from pathlib import Path

import pytest

import mrc
from tests.trust.peer import PATIENCE, SECRET, Peer


def connect(server, client):
    return client.connect(("127.0.0.1", server.port), PATIENCE), server.accept(PATIENCE)


def assert_carries(near, far):
    near.send(b"still here", tag=99)
    assert far.recv(tag=99).wait(PATIENCE) == b"still here"


def open_endpoint(peer_timeout=60):
    return mrc.Endpoint(0, interfaces="127.0.0.1", paths=1, secret=SECRET, peer_timeout=peer_timeout)


def connections(server, client):
    pairs = [connect(server, client) for _ in range(4096)]
    with pytest.raises(mrc.ConnectError, match="at most 4096 connections"):
        connect(server, client)
    with pytest.raises(mrc.ConnectError, match="too many connections"):
        connect(server, open_endpoint())
    for end in pairs.pop():
        end.close()
    assert_carries(*connect(server, client))


def backlog(server, client):
    waiting = [client.connect(("127.0.0.1", server.port)) for _ in range(4096)]
    with pytest.raises(mrc.ConnectError, match="waiting to be accepted"):
        open_endpoint().connect(("127.0.0.1", server.port))
    assert_carries(waiting[0], oldest := server.accept(0))
    oldest.close()
    client.connect(("127.0.0.1", server.port))


def half_open(server, client):
    stranger = Peer(server.port)
    for _ in range(2000):
        stranger.forget()
        stranger.connect()
    assert server.stats().connections == 1024
    assert_carries(*connect(server, client))


def regions(server, _):
    memory = bytearray(1)
    registered = [server.register(memory) for _ in range(65536)]
    with pytest.raises(mrc.Error, match="at most 65536 regions"):
        server.register(memory)
    registered.pop().close()
    server.register(memory)


def pending_receives(server, client):
    near, far = connect(server, client)
    receives = [far.recv(tag=tag) for tag in range(100, 100 + 65536)]
    with pytest.raises(mrc.Error, match="65536 operations are pending"):
        far.recv()
    assert receives.pop().cancel()
    assert_carries(near, far)


def pending_sends(server, _):
    near, far = connect(server, open_endpoint(peer_timeout=2))
    large = bytes(100_000)
    sends = [near.send(large) for _ in range(65536)]
    with pytest.raises(mrc.Error, match="65536 operations are pending"):
        near.send(large)
    assert not sends[0].done()
    receive = far.recv()
    near.send(large)  # waits for the room that the receive makes
    assert receive.wait(PATIENCE) == large


def unread_messages(server, client):
    near, far = connect(server, client)
    message = bytes(65536 - 64)
    sends = [near.send(message) for _ in range(2000)]
    assert_carries(near, far)
    assert [send.done() for send in sends] == [True] * 64 + [False] * 1936
    assert all(far.recv().wait(PATIENCE) == message for _ in sends)
    sends[-1].wait(PATIENCE)


def unread_notifications(server, client):
    near, far = connect(server, client)
    remote = mrc.RemoteRegion.from_token(server.register(bytearray(1)).token)
    writes = [near.write(b"x", remote, notify=number) for number in range(66000)]
    writes[65535].wait(PATIENCE)
    with pytest.raises(TimeoutError):
        writes[65536].wait(0.1)
    assert_carries(*connect(server, client))
    assert [far.notification(PATIENCE).value for _ in writes] == list(range(66000))


def memory(server, client):
    pairs = [connect(server, client)]
    assert_carries(*pairs[0])
    with pytest.raises((MemoryError, mrc.ConnectError), match=r"memory|too many|^$"):
        pairs.extend(connect(server, client) for _ in range(1000))
    assert len(pairs) > 10
    while len(pairs) > 1:
        for end in pairs.pop():
            end.abort()
    assert_carries(*pairs[0])


SCENARIOS = {
    scenario.__name__: (scenario, megabytes)
    for scenario, megabytes in [
        (connections, 768),
        (backlog, 768),
        (half_open, 144),
        (regions, 96),
        (pending_receives, 96),
        (pending_sends, 128),
        (unread_messages, 32),
        (unread_notifications, 96),
        (memory, 16),
    ]
}


def main(name):
    scenario, megabytes = SCENARIOS[name]
    server, client = open_endpoint(), open_endpoint()
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (megabytes << 20)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    scenario(server, client)
    print("ok", flush=True)
    os._exit(0)  # work that is stuck on purpose would make closing linger


if __name__ == "__main__":
    main(sys.argv[1])
