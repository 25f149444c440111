"""Algorithms for large arrays, in which no rank sends or receives more than it must.

Rings and chains give each receiver one sender, so no switch port is offered more than a host can send. Data
moves in chunks, and several are under way while one is being reduced.
"""

import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mrc._collectives.buffers import Bytes, divide, empty
from mrc._collectives.call import Call, Posted
from mrc._collectives.reductions import Reduction

# Each chunk costs a round trip, some Python and often a switch of threads, so large ones are faster.
CHUNK_BYTES = 4 << 20  # chunks are at most this and one element
_LEAST_RING_CHUNK = 512 << 10
_LEAST_CHAIN_CHUNK = 128 << 10
LANES = 3  # chunks that a rank starts round a ring before any has come to it
_PEERS_AT_ONCE = 8


class _Hop(NamedTuple):
    """What a rank does with one chunk from the rank before it."""

    result: Bytes | None  # where it belongs here; None for a partial result that only passes through
    own: Bytes | None = None  # this rank's contribution to it
    completes: bool = False  # that contribution is the last
    forward: bool = True
    then_send: Bytes | None = None  # the chunk that takes over the lane of one that ends here


class _Scratch(threading.local):
    """Room for chunks on their way through, kept by each group's thread because fresh pages are slow.

    It holds no more than a pipeline uses at once: LANES receives and twice as many sends.
    """

    def __init__(self) -> None:
        self._free: list[Bytes] = []
        self._sending: deque[tuple[Posted, Bytes]] = deque()

    def take(self, nbytes: int) -> Bytes:
        while self._sending and self._sending[0][0].transfer.done():
            self._free.append(self._sending.popleft()[1])
        if self._free and len(room := self._free.pop()) >= nbytes:
            return room
        return empty(nbytes)

    def give_back(self, room: Bytes, after: Posted | None) -> None:
        if after is None:
            self._free.append(room)
        else:
            self._sending.append((after, room))


_scratch = _Scratch()


class _Pipeline:
    """Receives chunks from the rank before this one, and sends chunks to the rank after it."""

    def __init__(self, call: Call, reduction: Reduction | None = None) -> None:
        self._call = call
        self._reduction = reduction
        self._growth = 1 if reduction is None else reduction.growth

    def send(self, chunk: Bytes) -> Posted:
        self._call.flush(keep=2 * LANES)
        return self._call.send((self._call.rank + 1) % self._call.size, chunk)

    def run(self, hops: Iterable[_Hop]) -> None:
        receives = map(self._post, hops)
        posted = deque(itertools.islice(receives, LANES))
        while posted:
            hop, receive, scratch = posted.popleft()
            chunk = self._call.complete_receive(receive) if scratch is None else self._absorb(hop, receive)
            sent = self.send(chunk) if hop.forward else None
            if hop.then_send is not None:
                self.send(hop.then_send)
            if scratch is not None:
                _scratch.give_back(scratch, None if chunk is hop.result else sent)
            posted.extend(itertools.islice(receives, 1))

    def _post(self, hop: _Hop) -> tuple[_Hop, Posted, Bytes | None]:
        source = (self._call.rank - 1) % self._call.size
        if hop.own is None:
            assert hop.result is not None
            return hop, self._call.post_receive(source, hop.result), None
        nbytes = len(hop.own) * self._growth
        scratch = _scratch.take(nbytes)
        return hop, self._call.post_receive(source, scratch[:nbytes]), scratch

    def _absorb(self, hop: _Hop, receive: Posted) -> Bytes:
        reduction, chunk = self._reduction, self._call.complete_receive(receive, self._growth)
        assert reduction is not None and hop.own is not None
        if reduction.in_place:
            room = chunk if hop.result is None else hop.result
        else:
            room = receive.data[len(hop.own) : 2 * len(hop.own)]  # free unless the chunk came wide
        partial = reduction.combine(hop.own, chunk, room)
        if not hop.completes:
            return partial
        assert hop.result is not None
        reduction.finish(partial, hop.result, self._call.size)
        return hop.result


def _chunk_count(nbytes: int, wanted: int, least_bytes: int) -> int:
    """As near to `wanted` as the limits on a chunk's size allow."""
    return max(-(-nbytes // CHUNK_BYTES), min(wanted, nbytes // least_bytes), 1)


class _Ring:
    """One block per rank, each cut into the same number of chunks. Lanes take the chunks in turn.

    A chunk sets out `lead` ranks after the owner of its block, and makes `steps` hops.
    """

    def __init__(self, call: Call, blocks: list[Bytes], unit: int, lead: int, steps: int) -> None:
        count = _chunk_count(max(map(len, blocks)), LANES, _LEAST_RING_CHUNK)
        self._lanes = min(count, LANES)
        self.count = -(-count // self._lanes) * self._lanes
        self._chunks = [divide(block, self.count, unit) for block in blocks]
        self._first_block = call.rank - lead
        self._steps = steps

    def _chunk(self, behind: int, index: int) -> Bytes:
        return self._chunks[(self._first_block - behind) % len(self._chunks)][index]

    def start(self, pipeline: _Pipeline) -> None:
        for lane in range(self._lanes):
            pipeline.send(self._chunk(0, lane))

    def arrivals(self) -> Iterator[tuple[int, int, Bytes, Bytes | None]]:
        """The hop's number from 1, the chunk's index and its place here, and any chunk to start next."""
        for first in range(0, self.count, self._lanes):
            for step in range(1, self._steps + 1):
                for index in range(first, first + self._lanes):
                    successor = index + self._lanes
                    starts_next = step == self._steps and successor < self.count
                    then_send = self._chunk(0, successor) if starts_next else None
                    yield step, index, self._chunk(step, index), then_send


def all_reduce(call: Call, data: Bytes, reduction: Reduction) -> None:
    """Once round the ring to be reduced, and once more to be copied, so all ranks hold the same bits.

    A chunk's final value may be put where a send of it is still unacknowledged. That is safe: the value
    could not exist unless the send had been received, and duplicates are never placed.
    """
    last = call.size - 1
    ring = _Ring(call, divide(data, call.size, reduction.unit), reduction.unit, lead=1, steps=2 * last)
    pipeline = _Pipeline(call, reduction)
    ring.start(pipeline)
    pipeline.run(
        _Hop(chunk, chunk if step <= last else None, step == last, step < 2 * last, then_send)
        for step, _, chunk, then_send in ring.arrivals()
    )


def reduce_scatter(call: Call, blocks: list[Bytes], result: Bytes, reduction: Reduction) -> None:
    last = call.size - 1
    ring = _Ring(call, blocks, reduction.unit, lead=1, steps=last)
    results = divide(result, ring.count, reduction.unit)
    pipeline = _Pipeline(call, reduction)
    ring.start(pipeline)
    pipeline.run(
        _Hop(results[index] if step == last else None, chunk, step == last, step < last, then_send)
        for step, index, chunk, then_send in ring.arrivals()
    )


def all_gather(call: Call, blocks: list[Bytes]) -> None:
    last = call.size - 1
    ring = _Ring(call, blocks, unit=1, lead=0, steps=last)
    pipeline = _Pipeline(call)
    ring.start(pipeline)
    pipeline.run(
        _Hop(chunk, forward=step < last, then_send=then_send) for step, _, chunk, then_send in ring.arrivals()
    )


def _chain_chunks(call: Call, data: Bytes, unit: int) -> list[Bytes]:
    """A chain takes one chunk's time per rank to fill, so it needs many more chunks than ranks."""
    return divide(data, _chunk_count(len(data), 8 * (call.size - 2) + LANES, _LEAST_CHAIN_CHUNK), unit)


def broadcast(call: Call, data: Bytes, root: int) -> None:
    chunks, pipeline = _chain_chunks(call, data, 1), _Pipeline(call)
    if call.rank == root:
        for chunk in chunks:
            pipeline.send(chunk)
    else:
        pipeline.run(_Hop(chunk, forward=(call.rank + 1) % call.size != root) for chunk in chunks)


def reduce(call: Call, data: Bytes, root: int, reduction: Reduction) -> None:
    chunks, pipeline = _chain_chunks(call, data, reduction.unit), _Pipeline(call, reduction)
    if call.rank == root:
        pipeline.run(_Hop(chunk, chunk, completes=True, forward=False) for chunk in chunks)
    elif call.rank == (root + 1) % call.size:
        for chunk in chunks:
            pipeline.send(chunk)
    else:
        pipeline.run(_Hop(None, chunk) for chunk in chunks)


def _directly(call: Call, sources: dict[int, Bytes], targets: dict[int, Bytes]) -> None:
    """One message per rank named. At each step every rank sends to a different one."""
    receives: deque[Posted] = deque()
    for distance in range(1, call.size):
        ahead, behind = (call.rank + distance) % call.size, (call.rank - distance) % call.size
        if behind in targets:
            receives.append(call.post_receive(behind, targets[behind]))
        if ahead in sources:
            call.send(ahead, sources[ahead])
        if len(receives) == _PEERS_AT_ONCE:
            call.complete_receive(receives.popleft())
    for receive in receives:
        call.complete_receive(receive)


def all_to_all(call: Call, sources: list[Bytes], targets: list[Bytes]) -> None:
    _directly(call, dict(enumerate(sources)), dict(enumerate(targets)))
    targets[call.rank][:] = sources[call.rank]


def gather(call: Call, own: Bytes, blocks: list[Bytes], root: int) -> None:
    if call.rank == root:
        blocks[root][:] = own
        _directly(call, {}, dict(enumerate(blocks)))
    else:
        call.send(root, own)


def scatter(call: Call, blocks: list[Bytes], own: Bytes, root: int) -> None:
    if call.rank == root:
        _directly(call, dict(enumerate(blocks)), {})
        call.flush()
        own[:] = blocks[root]
    else:
        call.receive(root, own)
