"""Algorithms for small arrays, which take about log2(ranks) steps for any number of ranks."""

from collections.abc import Iterator

import numpy as np

from mrc._collectives.buffers import Bytes, empty, unpack
from mrc._collectives.call import Call
from mrc._collectives.reductions import Reduction


def _distances(limit: int) -> Iterator[int]:
    """The powers of two below `limit`."""
    return (1 << step for step in range((limit - 1).bit_length()))


def _combine(reduction: Reduction, first: Bytes, second: Bytes, data: Bytes) -> Bytes:
    """`data` is this rank's array, or its copy, and may be overwritten."""
    return reduction.combine(first, second, data if reduction.in_place else empty(len(data)))


def barrier(call: Call) -> None:
    """Dissemination: after each step a rank has heard, at some remove, from twice as many."""
    nothing = empty(0)
    for distance in _distances(call.size):
        call.exchange((call.rank + distance) % call.size, nothing, (call.rank - distance) % call.size, 0)


def all_reduce(call: Call, data: Bytes, reduction: Reduction) -> None:
    """Recursive doubling. Ranks beyond the largest power of two leave their part with a rank within it."""
    rank, core = call.rank, 1 << (call.size.bit_length() - 1)
    if rank >= core:
        call.send_snapshot(rank - core, data)
        call.flush()
        call.receive(rank - core, data)
        return
    has_extra, total = rank + core < call.size, data
    if has_extra:
        total = _combine(reduction, data, call.receive(rank + core, empty(len(data))), data)
    for distance in _distances(core):
        partner = rank ^ distance
        theirs = call.exchange(partner, total, partner, len(data), reduction.growth)
        # Both partners use one order, which decides between 0.0 and -0.0, and between NaNs.
        first, second = (total, theirs) if rank < partner else (theirs, total)
        total = _combine(reduction, first, second, data)
    reduction.finish(total, data, call.size)
    if has_extra:
        call.send_snapshot(rank + core, data)


def reduce_scatter(call: Call, blocks: list[Bytes], result: Bytes, reduction: Reduction) -> None:
    whole = np.concatenate(blocks)
    all_reduce(call, whole, reduction)
    start = sum(map(len, blocks[: call.rank]))
    result[:] = whole[start : start + len(result)]


def all_gather(call: Call, blocks: list[Bytes]) -> None:
    """Bruck's algorithm: a rank holds a run of blocks that starts with its own, and doubles it each step."""
    rank, size = call.rank, call.size
    run = blocks[rank:] + blocks[:rank]
    for distance in _distances(size):
        missing = run[distance : 2 * distance]
        held = np.concatenate(run[: len(missing)])
        nbytes = sum(map(len, missing))
        unpack(call.exchange((rank - distance) % size, held, (rank + distance) % size, nbytes), missing)


def all_to_all(call: Call, sources: list[Bytes], targets: list[Bytes]) -> None:
    """Bruck's algorithm, for equal blocks: each makes one hop per bit of the distance it has to go."""
    rank, size = call.rank, call.size
    blocks = np.stack(sources[rank:] + sources[:rank])
    for distance in _distances(size):
        moving = (np.arange(size) & distance) != 0
        leaving = blocks[moving]
        arrived = call.exchange(
            (rank + distance) % size, leaving.reshape(-1), (rank - distance) % size, leaving.size
        )
        blocks[moving] = arrived.reshape(leaving.shape)
    for distance, block in enumerate(blocks):
        targets[rank - distance][:] = block


class _Tree:
    """This rank's place in a binomial tree. Counted from the root, every subtree is a run of ranks."""

    def __init__(self, call: Call, root: int) -> None:
        place = (call.rank - root) % call.size
        lowest_bit = place & -place
        self.parent = (call.rank - lowest_bit) % call.size if place else None
        self.span = min(lowest_bit, call.size - place) if place else call.size
        # A child at distance d heads the ranks from d up to 2d of this subtree.
        self.children = [((call.rank + d) % call.size, d) for d in _distances(self.span)]


def broadcast(call: Call, data: Bytes, root: int) -> None:
    tree = _Tree(call, root)
    if tree.parent is not None:
        call.receive(tree.parent, data)
    for child, _ in reversed(tree.children):
        call.send(child, data)


def reduce(call: Call, data: Bytes, root: int, reduction: Reduction) -> None:
    tree = _Tree(call, root)
    total = own = data if tree.parent is None else data.copy()
    for child, _ in tree.children:
        theirs = call.receive(child, empty(len(data) * reduction.growth), reduction.growth)
        total = _combine(reduction, total, theirs, own)
    if tree.parent is None:
        reduction.finish(total, data, call.size)
    else:
        call.send(tree.parent, total)


def gather(call: Call, own: Bytes, blocks: list[Bytes], root: int) -> None:
    tree, nbytes = _Tree(call, root), len(own)
    packed = empty(tree.span * nbytes)
    packed[:nbytes] = own
    for child, distance in tree.children:
        call.receive(child, packed[distance * nbytes : 2 * distance * nbytes])
    if tree.parent is None:
        unpack(packed, blocks[root:] + blocks[:root])
    else:
        call.send(tree.parent, packed)


def scatter(call: Call, blocks: list[Bytes], own: Bytes, root: int) -> None:
    tree, nbytes = _Tree(call, root), len(own)
    if tree.parent is None:
        packed = np.concatenate(blocks[root:] + blocks[:root])
    else:
        packed = call.receive(tree.parent, empty(tree.span * nbytes))
    for child, distance in reversed(tree.children):
        call.send(child, packed[distance * nbytes : 2 * distance * nbytes])
    own[:] = packed[:nbytes]
