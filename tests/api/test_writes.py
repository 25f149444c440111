import array
import gc
import mmap
import threading
import weakref

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, eventually, join, noise


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_every_size_lands_exactly_where_it_should(open_pair, host):
    pair = open_pair(host)
    target = np.zeros(5 << 20, np.uint8)
    remote = pair.share(target)
    for size in (0, 1, 3, 4095, 4096, 4097, 65536, 1 << 20, (1 << 20) + 1, (4 << 20) + 5):
        target[:] = 0
        source = noise(size, seed=size)
        pair.outgoing.write(source, remote, offset=7, notify=size).wait(PATIENCE)
        assert pair.incoming.notification(PATIENCE) == (size, size)
        assert np.array_equal(target[7 : 7 + size], source)
        assert not target[:7].any() and not target[7 + size :].any()


@pytest.mark.parametrize(
    "options",
    [{"burst": 1}, {"paths": 1}, {"threads": 3}, {"threads": 2, "cpus": [0]}, {"receive_buffer": 4096}],
    ids=str,
)
def test_options_carry_data_both_ways_on_several_connections(open_pair, options):
    pair = open_pair(**options)
    sources = [noise(1 << 20, seed) for seed in range(8)]
    targets = np.zeros((8, 1 << 20), np.uint8)
    pair.server.register(targets, name="targets")
    pair.client.register(targets, name="targets")
    ends = [end for _ in range(4) for end in join(pair.client, pair.server)]
    writes = [end.write(sources[i], end.region("targets"), offset=i << 20) for i, end in enumerate(ends)]
    for write in writes:
        write.wait(PATIENCE)
    assert np.array_equal(targets, sources)


def test_a_write_is_sprayed_over_planes_and_ports(open_pair):
    pair = open_pair(interfaces="127.0.0.1,127.0.0.2,127.0.0.3,127.0.0.4", shared_memory=False)
    pair.outgoing.write(noise(32 << 20), pair.share(bytearray(32 << 20))).wait(PATIENCE)
    stats = pair.outgoing.stats()
    used = {plane.local for plane in stats.planes if plane.bytes_acknowledged}
    assert used == {f"127.0.0.{n}" for n in (1, 2, 3, 4)}
    assert len({path.source_port for path in stats.paths if path.acknowledged}) >= 64
    assert stats.bytes_acknowledged == pair.incoming.stats().bytes_received == 32 << 20
    assert sum(path.sent for path in stats.paths) == stats.packets_sent
    assert sum(stats.completion_histogram.counts) == stats.operations == 1
    with pytest.raises(AttributeError):
        stats.bytes_sent = 0


def test_notifications_keep_their_order_and_all_32_bits(pair):
    target = np.zeros(300, np.uint32)
    remote = pair.share(target)
    values = [0, 2**32 - 1, 2**31, *range(1, 298)]
    for index, value in enumerate(values):
        pair.outgoing.write(np.array([value], np.uint32), remote, offset=4 * index, notify=value)
    for index, value in enumerate(values):
        assert pair.incoming.notification(PATIENCE).value == value == target[index]


def test_a_notification_follows_earlier_writes_that_have_none(pair):
    target, source = np.zeros(16 << 20, np.uint8), noise(16 << 20)
    remote = pair.share(target)
    pair.outgoing.write(source, remote)
    pair.outgoing.write(b"", remote, notify=1)
    assert pair.incoming.notification(PATIENCE) == (1, 0)
    assert np.array_equal(target, source)


def test_a_slow_reader_of_notifications_slows_its_sender_and_loses_none(pair):
    remote = pair.share(bytearray(1))
    writes = [pair.outgoing.write(b"", remote, notify=value) for value in range(65536 + 100)]
    writes[65535].wait(PATIENCE)
    with pytest.raises(TimeoutError):
        writes[65536].wait(0.05)
    assert [pair.incoming.notification(PATIENCE).value for _ in writes] == list(range(len(writes)))
    writes[-1].wait(PATIENCE)


def test_offsets_past_32_bits(pair):
    target = mmap.mmap(-1, (1 << 32) + (1 << 20), flags=mmap.MAP_PRIVATE)
    remote = pair.share(target)
    for boundary in (1 << 31, 1 << 32):
        source, back = noise(20000, boundary), bytearray(20000)
        pair.outgoing.write(source, remote, offset=boundary - 10000).wait(PATIENCE)
        pair.outgoing.read(remote, back, offset=boundary - 10000).wait(PATIENCE)
        assert target[boundary - 10000 : boundary + 10000] == source.tobytes() == back
    assert target[:20000] == bytes(20000)


@pytest.mark.timeout(300)
def test_one_write_longer_than_32_bits(pair):
    size = (1 << 32) + 12345
    source, target = (mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) for _ in range(2))
    marks = [0, (1 << 31) - 4, (1 << 32) - 4, size - 8]
    for mark in marks:
        source[mark : mark + 8] = (mark + 1).to_bytes(8)
    pair.outgoing.write(source, pair.share(target), notify=1).wait(240)
    assert pair.incoming.notification(PATIENCE).nbytes == size
    assert [int.from_bytes(target[mark : mark + 8]) for mark in marks] == [mark + 1 for mark in marks]


@pytest.mark.parametrize(
    "source",
    [
        b"12345678",
        bytearray(b"12345678"),
        memoryview(b"..12345678")[2:],
        array.array("i", b"12345678"),
        np.frombuffer(b"12345678", np.float16).reshape(2, 2),
        np.frombuffer(b"12345678", "datetime64[s]"),
        np.frombuffer(b"12345678", [("Odd", "i4"), ("P", "f4")]).data,
        np.frombuffer(b"12345678", np.complex64).data,
        np.frombuffer(b"12345678", np.int64)[0],
    ],
    ids=lambda source: type(source).__name__,
)
def test_any_contiguous_buffer_is_a_source(pair, source):
    target = bytearray(8)
    pair.outgoing.write(source, pair.share(target)).wait(PATIENCE)
    assert target == b"12345678"


def test_a_dropped_transfer_keeps_its_source_until_it_is_done_and_no_longer(pair):
    target, source = np.zeros(32 << 20, np.uint8), noise(32 << 20)
    alive = weakref.ref(source)
    pair.outgoing.write(source, pair.share(target), notify=1)
    del source
    gc.collect()
    pair.incoming.notification(PATIENCE)
    assert np.array_equal(target, noise(32 << 20))
    eventually(lambda: alive() is None)


def test_a_timeout_ends_the_wait_and_not_the_write(pair):
    target, source = np.zeros(64 << 20, np.uint8), noise(64 << 20)
    write = pair.outgoing.write(source, pair.share(target))
    with pytest.raises(TimeoutError, match=pair.outgoing.peer):
        write.wait(0)
    eventually(write.done)
    assert write.wait(0) is None and np.array_equal(target, source)


def test_threads_share_a_connection(pair):
    target = np.zeros((8, 50, 3000), np.uint8)
    source = noise(target.size).reshape(target.shape)
    remote = pair.share(target)

    def work(row):
        for column in range(50):
            pair.outgoing.write(source[row, column], remote, offset=(row * 50 + column) * 3000).wait(PATIENCE)

    threads = [threading.Thread(target=work, args=(row,)) for row in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert np.array_equal(target, source)


def test_a_placed_write_is_done_although_the_peer_closes_at_once(pair):
    remote = pair.share(bytearray(100_000))
    for _ in range(20):
        outgoing, incoming = join(pair.client, pair.server)
        write = outgoing.write(bytes(100_000), remote, notify=1)
        incoming.notification(PATIENCE)
        incoming.abort()
        assert write.wait(PATIENCE) is None
        with pytest.raises(mrc.ConnectionClosed, match="the peer aborted"):
            outgoing.notification(PATIENCE)


def test_whole_gro_bursts_are_read_without_truncation(pair):
    target, source = np.zeros(16 << 20, np.uint8), noise(16 << 20)
    pair.outgoing.write(source, pair.share(target)).wait(PATIENCE)
    assert np.array_equal(target, source)
    assert pair.client.stats().unsegmented_sends == pair.server.stats().truncated_reads == 0
    assert pair.incoming.stats().corrupt_packets == 0


def test_a_notification_carries_bytes(pair):
    remote, notices = (
        pair.share(bytearray(3 << 20)),
        [b"", b"\0", bytearray(b"layer 7"), bytes(range(256)) * 16],
    )
    for size in 0, 5, 3 << 20:
        for notice in notices:
            pair.outgoing.write(bytes(size), remote, notify=notice)
        pair.outgoing.write_blocks(bytes(8), remote, [0, 1], [5, 3], 4, notify=b"blocks")
        pair.outgoing.write(b"x", remote, notify=7)
        got = [pair.incoming.notification(PATIENCE) for _ in range(6)]
        assert got == [(0, size)] * 4 + [(0, 8), (7, 1)]
        assert [each.data for each in got] == [*notices, b"blocks", b""]
    with pytest.raises(ValueError, match="4097 bytes"):
        pair.outgoing.write(b"x", remote, notify=bytes(4097))


def test_unread_bytes_of_notifications_hold_the_writer_back(pair):
    remote = pair.share(bytearray(1))
    writes = [pair.outgoing.write(b"", remote, notify=number.to_bytes(4096)) for number in range(1500)]
    writes[1000].wait(PATIENCE)
    assert not writes[1024].done()
    assert [int.from_bytes(pair.incoming.notification(PATIENCE).data) for _ in writes] == list(range(1500))
