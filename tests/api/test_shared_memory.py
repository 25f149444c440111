"""Peers on one host, whose data goes through shared memory."""

import ctypes
import os
import random
import re
import resource
import signal
import socket
import struct
import time
from pathlib import Path

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, eventually, finish, join, noise, script

RING, FIRST_RING = 1 << 20, 65536
PRODUCED, CONSUMED, AWAKE = 0, 128, 256
LAST, WRAP = 1, 3


def mappings():
    """The resident bytes of each, by its address."""
    found = re.findall(
        r"(?ms)^(\w+)-[^\n]*memfd:mrc-rings.*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text()
    )
    return {int(start, 16): int(kibibytes) << 10 for start, kibibytes in found}


def settled(*connections):
    eventually(lambda: all(connection.stats().shared_memory for connection in connections))


def still_works(pair):
    pair.outgoing.send(data := noise(3 << 20))
    assert pair.incoming.recv().wait(PATIENCE) == data.tobytes()


@pytest.mark.parametrize("threads", [1, 3])
def test_data_goes_in_no_packet_and_is_counted(open_pair, threads):
    pair = open_pair(threads=threads)
    settled(pair.outgoing, pair.incoming)
    before, data, region = pair.outgoing.stats(), noise(20 << 20), np.zeros(20 << 20, np.uint8)
    pair.outgoing.write(data, pair.share(region)).wait(PATIENCE)
    after = pair.outgoing.stats()
    assert np.array_equal(data, region) and after.packets_sent < before.packets_sent + 10
    assert after.bytes_acknowledged - before.bytes_acknowledged == len(data)
    assert pair.incoming.stats().bytes_received == after.bytes_sent


def test_work_keeps_its_order_across_the_change_of_carrier():
    with mrc.Endpoint(0) as server, mrc.Endpoint() as client:
        for _ in range(20):
            near, far = join(client, server)
            count = 0
            while not near.stats().shared_memory or count % 100:
                near.send(b"%d" % count)
                count += 1
            assert [int(far.recv().wait(PATIENCE)) for _ in range(count)] == list(range(count))


@pytest.mark.parametrize("off", ["server", "client", "variable"])
def test_either_end_can_turn_it_off(off, monkeypatch):
    monkeypatch.setenv("MRC_SHARED_MEMORY", "0" if off == "variable" else "1")
    before = set(mappings())
    options = {end: {"shared_memory": False} if end == off else {} for end in ("server", "client")}
    with mrc.Endpoint(0, **options["server"]) as server, mrc.Endpoint(**options["client"]) as client:
        near, far = join(client, server)
        for _ in range(3):
            near.send(bytes(100_000))
            far.recv().wait(PATIENCE)
        assert not near.stats().shared_memory and near.stats().planes[0].bytes_sent >= 300_000
        assert set(mappings()) <= before


@pytest.mark.parametrize("client_host", [0, 1])
def test_another_network_namespace_is_another_host(make_lab, client_host):
    hosts = make_lab(planes=1, rate=None).hosts
    with hosts[0].enter():
        server = mrc.Endpoint(0)
    with hosts[client_host].enter():
        client = mrc.Endpoint()
    with server, client:
        near, far = join(client, server, hosts[0].ipv4)
        for _ in range(20):
            near.send(b"hello")
            far.send(far.recv().wait(PATIENCE))
            near.recv().wait(PATIENCE)
        assert near.stats().shared_memory == (client_host == 0)


SERVER = """
import mrc, sys
with mrc.Endpoint(0) as endpoint:
    endpoint.register(memory := bytearray(8 << 20), name="memory")
    print(endpoint.port)
    sys.stdin.readline()
    print(memory.count(1))
"""


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


@pytest.mark.parametrize(("fate", "cause"), [("killed", "process has gone"), ("frozen", "silent")])
def test_a_peer_that_dies_or_freezes_is_lost(fate, cause):
    with script(SERVER) as peer, mrc.Endpoint(peer_timeout=1.5) as endpoint:
        connection = endpoint.connect(("127.0.0.1", int(peer.stdout.readline())))
        remote = connection.region("memory")
        settled(connection)
        freeze(peer)
        write = connection.write(bytes(8 << 20), remote)
        if fate == "killed":
            peer.kill()
        with pytest.raises(mrc.PeerLost, match=cause):
            write.wait(PATIENCE)


def test_the_network_stands_in_for_a_full_doorbell():
    # Where the queue is long, the sender's buffer fills first.
    count = min(int(Path("/proc/sys/net/unix/max_dgram_qlen").read_text()), 300) + 20
    with script(SERVER) as peer, mrc.Endpoint() as endpoint:
        address = "127.0.0.1", int(peer.stdout.readline())
        connections = [endpoint.connect(address) for _ in range(count)]
        remote = connections[0].region("memory")
        settled(*connections)
        time.sleep(0.05)  # until the peer has stopped polling
        freeze(peer)
        before = connections[-1].stats().packets_sent
        writes = [each.write(b"\1", remote, offset=offset) for offset, each in enumerate(connections)]
        eventually(lambda: connections[-1].stats().packets_sent > before)
        peer.send_signal(signal.SIGCONT)
        for write in writes:
            write.wait(PATIENCE)
        assert finish(peer) == f"{count}\n"


def test_a_thousand_connections_take_no_descriptors_and_little_memory():
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with mrc.Endpoint(0) as server, mrc.Endpoint() as client:
        before = set(mappings())
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/proc/self/fd"))) + 20, limit[1])
        )
        try:
            pairs = [join(client, server) for _ in range(1000)]
            settled(*(near for near, _ in pairs))
            for near, far in pairs[:50]:
                near.send(bytes(2 << 20))
                far.recv().wait(PATIENCE)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limit)
        assert len(set(mappings()) - before) == 2000
        eventually(lambda: sum(mappings().values()) <= 2000 * resource.getpagesize())
    assert set(mappings()) <= before


def test_a_stranger_gets_nothing_into_a_doorbell():
    with script(SERVER) as peer, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as stranger:
        port = int(peer.stdout.readline())
        freeze(peer)
        sockets = {os.readlink(link) for link in Path(f"/proc/{peer.pid}/fd").iterdir()}
        listed = Path("/proc/net/unix").read_text()
        (name,) = [
            name
            for inode, name in re.findall(r"(\d+) @(mrc-doorbell-\w+)", listed)
            if f"socket:[{inode}]" in sockets
        ]
        for _ in range(2000):  # a queue would be full long before
            stranger.sendto(bytes(16), socket.MSG_DONTWAIT, f"\0{name}")
        peer.send_signal(signal.SIGCONT)
        with mrc.Endpoint() as endpoint:
            settled(endpoint.connect(("127.0.0.1", port)))


class Rogue:
    """Changes the memory of a connection, as its dialler could."""

    def __init__(self, pair):
        before = set(mappings())
        self.near, self.far = join(pair.client, pair.server)
        settled(self.near, self.far)
        time.sleep(0.005)
        pair.outgoing.send(b"", tag=1).wait(PATIENCE)  # both endpoints find it idle, and stop polling it
        start = min(set(mappings()) - before)
        self.memory = memoryview((ctypes.c_char * (FIRST_RING + 2 * RING)).from_address(start)).cast("B")
        self.store(AWAKE, "I", 1)  # so the real dialler is never woken to put things right

    def store(self, offset, layout, *values):
        struct.pack_into(layout, self.memory, offset, *values)

    def verdict(self):
        """The listener looks at the ring once it has work of its own."""
        receive = self.far.recv()
        self.far.send(b"look")
        with pytest.raises(mrc.Error) as ending:
            receive.wait(PATIENCE)
        return str(ending.value)


@pytest.mark.parametrize(
    ("va", "kind", "size", "produced", "cause"),
    [
        (13, LAST, 4, 128, "closed or unknown region"),
        (2**64 - 2, LAST, 4, 128, "closed or unknown region"),
        (0, 4, 4, 128, "protocol error"),
        (0, LAST, 2**32 - 1, 128, "protocol error"),
        (0, LAST, 4, 100, "protocol error"),
        (0, WRAP, 0, 128, "protocol error"),
        (0, LAST, 4, RING + 64, "protocol error"),
        (0, LAST, 4, 2**64 - 64, "protocol error"),
    ],
)
def test_a_bad_frame_ends_only_its_connection(pair, va, kind, size, produced, cause):
    settled(pair.outgoing, pair.incoming)
    memory, rogue = bytearray(48), Rogue(pair)
    rogue.store(
        FIRST_RING, "Q5I36x4s", va, kind, pair.share(memoryview(memory)[16:32])._key, size, size, 0, b"evil"
    )
    rogue.store(PRODUCED, "Q", produced)
    assert cause in rogue.verdict() and memory == bytes(48)
    still_works(pair)


def test_confirming_what_was_never_sent_ends_the_connection(pair):
    settled(pair.outgoing, pair.incoming)
    rogue = Rogue(pair)
    rogue.store(CONSUMED, "Q", 1 << 30)
    assert "protocol error" in rogue.verdict()


def test_a_peer_that_answers_but_takes_nothing_is_lost(open_pair):
    pair = open_pair(peer_timeout=0.5)
    settled(pair.outgoing, pair.incoming)
    assert "no data gets through" in Rogue(pair).verdict()
    still_works(pair)


def test_random_frames_change_nothing_outside_the_region(pair):
    settled(pair.outgoing, pair.incoming)
    chance, memory = random.Random(1), bytearray(3000)
    keys = [pair.share(memoryview(memory)[1000:2000])._key] * 3 + [1] * 3 + [0, 2]
    for _ in range(30):
        rogue, at = Rogue(pair), 0
        for _ in range(40):
            size, key = chance.choice([0, 24, 100, 500]), chance.choice(keys[:6] if at < 4000 else keys)
            whole = size if at < 2000 or size < 24 else chance.randrange(70_000)
            kind = chance.randrange(3 if size >= 24 else 2)
            frame = chance.randrange(500 + at // 8), kind, key, size, whole, chance.randrange(17)
            rogue.store(FIRST_RING + at, f"Q5I36x{size}s", *frame, chance.randbytes(size))
            at += 64 + -(-size // 64) * 64
        rogue.store(FIRST_RING + at, "QI", 0, 9)
        rogue.store(PRODUCED, "Q", at + 64)
        rogue.far.send(b"look")
        with pytest.raises(mrc.Error):
            rogue.far.recv(tag=5).wait(PATIENCE)
        rogue.near.abort()
    assert any(memory[1000:2000]) and not any(memory[:1000] + memory[2000:])
    still_works(pair)
