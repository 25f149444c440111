"""One operation over a list of buffers."""

import itertools

import numpy as np
import pytest
import torch

import mrc
from tests.api.peers import PATIENCE, connected, noise

sizes = pytest.mark.parametrize("size", [0, 1000, 64 << 10, (3 << 20) + 5])


def scattered(data, seed):
    """Copies of uneven pieces, some of them empty."""
    cuts = sorted([0, 0, len(data), *np.random.default_rng(seed).integers(len(data) + 1, size=9)])
    return [data[start:end].copy() for start, end in itertools.pairwise(cuts)]


def joined(pieces):
    return b"".join(piece.tobytes() for piece in pieces)


@sizes
def test_a_write_gathers_and_a_read_scatters(pair, size):
    data, region = noise(size), bytearray(size + 9)
    remote, into = pair.share(region), scattered(np.zeros(size, np.uint8), 2)
    pair.outgoing.write(scattered(data, 1), remote, offset=7, notify=3)
    pair.outgoing.read(remote, into, offset=7).wait(PATIENCE)
    assert pair.incoming.notification(PATIENCE) == (3, size)
    assert region == bytes(7) + data.tobytes() + bytes(2) and joined(into) == data.tobytes()


@sizes
@pytest.mark.parametrize("first", ["the receive", "the send", "a cancelled receive"])
def test_a_message_is_cut_differently_at_each_end(pair, size, first):
    data, into = noise(size), scattered(np.zeros(size + 100, np.uint8), 2)
    receive = pair.incoming.recv(into) if first == "the receive" else None
    send = pair.outgoing.send(tuple(scattered(data, 1)))
    if first == "a cancelled receive":
        stale = pair.incoming.recv(scattered(np.zeros(size, np.uint8), 3))
        send.wait(PATIENCE)
        assert stale.cancel()
    assert (receive or pair.incoming.recv(into)).wait(PATIENCE) == size
    assert joined(into) == data.tobytes() + bytes(100)


def test_any_mix_of_buffers_on_asyncio(run):
    async def main():
        async with connected() as (_, outgoing, incoming):
            outgoing.send([b"ab", torch.full((2,), 99, dtype=torch.uint8), memoryview(b"-d")[1:]])
            head, rest = bytearray(3), torch.zeros(4, dtype=torch.uint8)
            return await incoming.recv([head, rest]), head, rest.tolist()

    assert run(main()) == (5, b"abc", [99, 100, 0, 0])


def test_the_buffers_stay_pinned_whatever_becomes_of_the_list(pair):
    first, second = pieces = [bytearray(100_000), bytearray(100_000)]
    send = pair.outgoing.send(pieces)
    pieces.clear()
    with pytest.raises(BufferError):
        second.clear()
    assert len(pair.incoming.recv().wait(PATIENCE)) == 200_000
    send.wait(PATIENCE)
    first.clear(), second.clear()


def test_a_timed_out_receive_makes_way_in_any_of_its_buffers(pair):
    late, other = noise(400_000, 1), noise(200_000, 2)
    into = [np.zeros(200_000, np.uint8) for _ in range(2)]
    stale = pair.incoming.recv(into)
    with pytest.raises(TimeoutError):
        stale.wait(0)
    pair.outgoing.read(pair.share(other), into[1]).wait(PATIENCE)
    pair.outgoing.send(late).wait(PATIENCE)
    assert np.array_equal(into[1], other)
    assert stale.wait(PATIENCE) == 400_000 and joined(into) == late.tobytes()


def test_a_bad_list_is_refused_and_loses_nothing(pair):
    view, remote = memoryview(bytearray(10)), pair.share(bytearray(12))
    pair.outgoing.send(b"kept")
    with pytest.raises(ValueError, match="overlap"):
        pair.incoming.recv([view[:6], view[5:]])
    with pytest.raises(ValueError, match="overlap"):
        pair.outgoing.read(remote, [view[5:], view[:6]])
    with pytest.raises(ValueError, match="read-only"):
        pair.incoming.recv([view, b"x"])
    with pytest.raises(TypeError, match="not list"):
        pair.outgoing.send([b"a", [b"b"]])
    with pytest.raises(ValueError, match="20 bytes at offset 0"):
        pair.outgoing.write([view, view], remote)
    with pytest.raises(mrc.BufferTooSmall):
        pair.incoming.recv([view[:1], view[2:4]]).wait(PATIENCE)
    assert pair.incoming.recv().wait(PATIENCE) == b"kept"
