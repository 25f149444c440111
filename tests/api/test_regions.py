import gc
import threading

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, join, noise


def test_a_look_up_waits_for_the_name(pair):
    with pytest.raises(TimeoutError, match="no region named 'late'"):
        pair.outgoing.region("late", timeout=0.05)
    timer = threading.Timer(0.05, pair.server.register, [bytearray(123)], {"name": "late"})
    timer.start()
    assert pair.outgoing.region("late", timeout=PATIENCE).nbytes == 123
    timer.join()


def test_a_name_is_free_again_once_its_region_is_closed(pair):
    with (
        pair.server.register(bytearray(1), name="größe"),
        pytest.raises(ValueError, match="already registered"),
    ):
        pair.server.register(bytearray(2), name="größe")
    pair.server.register(bytearray(3), name="größe")
    assert pair.outgoing.region("größe").nbytes == 3


def test_a_region_outlives_its_handle_and_pins_its_buffer_until_closed(pair):
    target = bytearray(4)
    pair.server.register(target, name="kept")
    gc.collect()
    pair.outgoing.write(b"abcd", pair.outgoing.region("kept")).wait(PATIENCE)
    with pytest.raises(BufferError):
        target.append(0)
    pair.server.close()
    target.append(0)
    assert target == b"abcd\0"


def test_nothing_changes_a_region_once_it_is_closed(pair):
    target = np.zeros(64 << 20, np.uint8)
    region = pair.server.register(target)
    remote = mrc.RemoteRegion.from_token(region.token)
    other, other_end = join(pair.client, pair.server)
    first = pair.outgoing.write(b"\1", remote, notify=1)
    pair.outgoing.write(np.ones_like(target), remote)
    pair.incoming.notification(PATIENCE)
    region.close()
    before = target.copy()
    late = pair.outgoing.write(b"\2", remote)
    with pytest.raises(mrc.RemoteAccessError, match=pair.outgoing.peer):
        late.wait(PATIENCE)
    assert first.wait(0) is None and np.array_equal(target, before)
    other.send(b"still here")
    assert other_end.recv().wait(PATIENCE) == b"still here"


def test_closing_a_region_stops_reads_of_it_without_ending_the_connection(pair):
    source, into = np.ones(64 << 20, np.uint8), np.zeros(64 << 20, np.uint8)
    region = pair.server.register(source, access="r")
    remote = mrc.RemoteRegion.from_token(region.token)
    reads = [pair.outgoing.read(remote, into)]
    pair.outgoing.send(b"")
    pair.incoming.recv().wait(PATIENCE)
    region.close()
    source[:] = 2
    reads.append(pair.outgoing.read(remote, bytearray(1)))
    with pytest.raises(mrc.RemoteAccessError):
        reads[1].wait(PATIENCE)
    assert reads[0].done() and into.max() <= 1
    pair.outgoing.send(b"still here")
    assert pair.incoming.recv().wait(PATIENCE) == b"still here"


@pytest.mark.parametrize("access", ["r", "w"])
def test_the_owner_enforces_access_and_bounds_whatever_a_handle_claims(pair, access):
    memory = noise(200)
    honest = pair.share(memory[:100], access)
    forged = mrc.RemoteRegion(200, honest._key, 3, honest._instance)
    with pytest.raises(mrc.RemoteAccessError):
        pair.outgoing.read(forged, bytearray(101 if access == "r" else 1)).wait(PATIENCE)
    with pytest.raises(mrc.RemoteAccessError):
        pair.outgoing.write(bytes(101 if access == "w" else 1), forged).wait(PATIENCE)
    assert np.array_equal(memory, noise(200))


def test_a_token_from_before_a_restart_is_refused(pair):
    token, port = pair.server.register(bytearray(8)).token, pair.server.port
    pair.server.close()
    with mrc.Endpoint(port) as restarted:
        target = bytearray(8)
        restarted.register(target)
        connection = pair.client.connect(("127.0.0.1", port))
        with pytest.raises(mrc.RemoteAccessError, match="restarted"):
            connection.write(b"12345678", mrc.RemoteRegion.from_token(token)).wait(PATIENCE)
        assert target == bytes(8)


TOKEN_V1 = bytes.fromhex("4d52435201030102030405060708a1b2c3d400000001000000009797a344")


def test_version_1_tokens_stay_readable():
    remote = mrc.RemoteRegion.from_token(TOKEN_V1)
    assert (remote.nbytes, remote._key, remote._access) == (1 << 32, 0xA1B2C3D4, 3)
    assert remote._instance == 0x0102030405060708


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        (b"", "not a region's token"),
        (TOKEN_V1[:-1], "damaged"),
        (TOKEN_V1[:20] + b"\xff" + TOKEN_V1[21:], "damaged"),
        (TOKEN_V1[:4] + b"\2" + TOKEN_V1[5:], "version 2"),
    ],
)
def test_a_bad_token_is_named(token, cause):
    with pytest.raises(ValueError, match=cause):
        mrc.RemoteRegion.from_token(token)


def test_blocks_go_where_their_indices_say(pair):
    source, target = noise(5000 * 100).reshape(5000, 100), np.zeros((6000, 100), np.uint8)
    remote, random = pair.share(target), np.random.default_rng(1)
    sources, targets = random.permutation(5000)[:4500], random.permutation(6000)[:4500]
    pair.outgoing.write_blocks(source, remote, sources, targets, block_size=100, notify=9).wait(PATIENCE)
    assert pair.incoming.notification(PATIENCE) == (9, 450_000)
    expected = np.zeros_like(target)
    expected[targets] = source[sources]
    assert np.array_equal(target, expected)

    back = np.zeros_like(source)
    pair.outgoing.read_blocks(remote, back, list(targets), sources.astype(np.int16), block_size=100).wait(
        PATIENCE
    )
    assert np.array_equal(back[sources], source[sources]) and not np.delete(back, sources, axis=0).any()


def test_no_blocks_and_blocks_longer_than_a_message(pair):
    size = (1 << 20) + 3
    source, target = noise(2 * size), np.zeros(2 * size, np.uint8)
    remote = pair.share(target)
    pair.outgoing.write_blocks(source, remote, [], [], block_size=size, notify=1).wait(PATIENCE)
    pair.outgoing.read_blocks(remote, source, [], [], block_size=size).wait(PATIENCE)
    assert pair.incoming.notification(PATIENCE) == (1, 0) and not target.any()
    pair.outgoing.write_blocks(source, remote, [0, 1], [1, 0], block_size=size).wait(PATIENCE)
    assert np.array_equal(target, np.roll(source, size))
