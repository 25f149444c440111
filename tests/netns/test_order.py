"""Work on the same remote bytes takes effect in the order posted, although packets are lost and overtaken."""

import mmap
import os

import numpy as np
import pytest

import mrc
from tests.api.peers import eventually
from tests.netns.pair import PATIENCE

BLOCK, BLOCKS, ROUNDS = 6000, 8, 60
SIZE = BLOCK * BLOCKS


@pytest.fixture
def pair(make_lab, connect):
    lab = make_lab(planes=2, rate=None)
    pair = connect(*lab.hosts, size=8)
    with lab.drop(0.05) as loss, lab.reorder(0.1, 0.001) as late:
        yield pair
    assert loss.packets > 0 and late.packets > 0


def share(pair, memory):
    return mrc.RemoteRegion.from_token(pair.server.register(memory, access="rw").token)


def filled(value, size=SIZE):
    return np.full(size, value, np.uint8)


def wait_all(transfers):
    for transfer in transfers:
        transfer.wait(PATIENCE)


def assert_reads_see_the_write_before(pair, write, read):
    """Nothing is waited for until all is posted, so each write also follows an unanswered read."""
    seen = [filled(0) for _ in range(ROUNDS)]
    wait_all([post for n, into in enumerate(seen, 1) for post in (write(filled(n)), read(into))])
    assert [set(into) for into in map(bytes, seen)] == [{n} for n in range(1, ROUNDS + 1)]


@pytest.mark.parametrize("writes", ["whole", "blocks"])
@pytest.mark.parametrize("reads", ["whole", "blocks"])
def test_a_read_sees_the_write_before_it_and_not_the_one_after(pair, writes, reads):
    remote, sender = share(pair, filled(0)), pair.sender
    blocks = range(BLOCKS), np.random.default_rng(1).permutation(BLOCKS), BLOCK
    write = {
        "whole": lambda source: sender.write(source, remote),
        "blocks": lambda source: sender.write_blocks(source, remote, *blocks),
    }
    read = {
        "whole": lambda into: sender.read(remote, into),
        "blocks": lambda into: sender.read_blocks(remote, into, *blocks),
    }
    assert_reads_see_the_write_before(pair, write[writes], read[reads])


def test_writes_of_all_lengths_that_overlap_in_part_leave_the_last_bytes(pair):
    rng, memory, expected = np.random.default_rng(2), filled(0), filled(0)
    remote = share(pair, memory)
    for _ in range(10):
        writes = []
        for value in rng.integers(256, size=40):
            size = int(SIZE ** rng.random())
            offset = rng.integers(SIZE - size)
            expected[offset:][:size] = value
            writes.append(pair.sender.write(filled(value, size), remote, offset=offset))
        wait_all(writes)
        assert np.array_equal(memory, expected)


@pytest.mark.parametrize("call", ["write_blocks", "read_blocks"])
def test_the_last_of_duplicate_target_ids_wins(pair, call):
    rng, target = np.random.default_rng(3), filled(0)
    source = np.arange(40, dtype=np.uint8).repeat(BLOCK)
    remote = share(pair, target if call == "write_blocks" else source)
    for _ in range(15):
        source_ids, target_ids = rng.permutation(40), rng.integers(BLOCKS, size=40)
        expected = target.copy().reshape(BLOCKS, BLOCK)
        for value, block in zip(source_ids, target_ids, strict=True):
            expected[block] = value
        ends = (source, remote) if call == "write_blocks" else (remote, target)
        getattr(pair.sender, call)(*ends, source_ids, target_ids, BLOCK).wait(PATIENCE)
        assert np.array_equal(target, expected.ravel())


def two_regions(pair, kind):
    """Each as a remote region and the offset at which it has the same bytes as the other."""
    memory = filled(0, SIZE + 200)
    if kind == "two mappings":
        with open(os.memfd_create("regions"), "rb+") as file:
            file.truncate(SIZE + mmap.PAGESIZE)
            whole, tail = mmap.mmap(file.fileno(), 0), mmap.mmap(file.fileno(), SIZE, offset=mmap.PAGESIZE)
        return (share(pair, whole), mmap.PAGESIZE), (share(pair, tail), 0)
    if kind == "the first of three closed":
        with pair.server.register(memory):
            second = share(pair, memory)
        return (second, 0), (share(pair, memory), 0)
    return (share(pair, memory[:-100]), 100), (share(pair, memory[100:]), 0)


@pytest.mark.parametrize("kind", ["shifted views", "the first of three closed", "two mappings"])
def test_order_holds_through_two_regions_over_one_memory(pair, kind):
    (one, one_offset), (other, other_offset) = two_regions(pair, kind)

    def write(source):
        pair.sender.write(filled(255), other, offset=other_offset)
        return pair.sender.write(source, one, offset=one_offset)

    assert_reads_see_the_write_before(
        pair, write, lambda into: pair.sender.read(other, into, offset=other_offset)
    )


def test_other_writes_overtake_a_held_one_but_notify_in_order(make_lab, connect):
    lab = make_lab(planes=1, rate=None)
    pair, memory = connect(*lab.hosts, size=8), bytearray(4)
    remote = share(pair, memory)
    # While no acknowledgement comes back, the second write cannot leave.
    with lab.hosts[1].outbound.black_hole() as silence:
        for number, (data, offset) in enumerate([(b"a", 0), (b"bb", 0), (b"c", 1), (b"d", 2), (b"e", 3)]):
            pair.sender.write(data, remote, offset=offset, notify=number)
        assert pair.receiver.notification(PATIENCE).value == 0
        eventually(lambda: memory[2:] == b"de" and silence.packets)
        assert memory == b"a\0de"
        with pytest.raises(TimeoutError):
            pair.receiver.notification(0)
    assert [pair.receiver.notification(PATIENCE) for _ in range(4)] == [(1, 2), (2, 1), (3, 1), (4, 1)]
    assert memory == b"bcde"
