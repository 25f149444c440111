"""Checks a collective's arguments, describes it and picks its algorithm.

A description holds all that ranks must agree on, and so all that the choice of algorithm depends on. Buffers
are read only when the plan runs, since an earlier collective may still be writing them.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from mrc._collectives import large, small
from mrc._collectives.buffers import Buffer, Bytes
from mrc._collectives.call import Call
from mrc._collectives.reductions import reduction

SMALL_BYTES_PER_RANK = 32 << 10
_SMALL_ALL_TO_ALL_BLOCK = 4 << 10  # Bruck's algorithm forwards each block several times


class Plan(NamedTuple):
    description: str
    run: Callable[[Call], None]
    rooted: bool = False  # otherwise every rank's result depends on every other rank


def in_sequence(plans: Sequence[Plan]) -> Plan:
    """Several collectives as one call."""

    def run(call: Call) -> None:
        for plan in plans:
            plan.run(call)
            call.flush()

    return plans[0] if len(plans) == 1 else Plan(" + ".join(plan.description for plan in plans), run)


def _bytes(blocks: Sequence[Buffer]) -> list[Bytes]:
    return [block.data for block in blocks]


def _describe(blocks: Sequence[Buffer]) -> str:
    lengths = [block.length for block in blocks]
    if min(lengths) == max(lengths):
        return f"{blocks[0]} per rank"
    shown = str(lengths) if len(lengths) <= 8 else f"uneven blocks #{zlib.crc32(str(lengths).encode()):08x}"
    return f"{shown} x {blocks[0].element.name}"


def _apart(sources: list[Bytes], targets: list[Bytes]) -> list[Bytes]:
    """The sources, with a copy in place of each that a target overlaps."""
    return [
        source.copy() if any(np.may_share_memory(source, target) for target in targets) else source
        for source in sources
    ]


class Planner:
    """Makes one rank's plans. `blocks` always has one buffer per rank."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank = rank
        self._size = size

    def barrier(self) -> Plan:
        return Plan("barrier()", small.barrier)

    def all_reduce(self, buffer: Buffer, op: str) -> Plan:
        how, algorithms = reduction(op, buffer.element), self._algorithms(len(buffer.data))
        return Plan(f"all_reduce({buffer}, {op})", lambda call: algorithms.all_reduce(call, buffer.data, how))

    def broadcast(self, buffer: Buffer, root: int) -> Plan:
        root, algorithms = self.check_rank(root, "root"), self._algorithms(len(buffer.data))
        return Plan(
            f"broadcast({buffer}, root {root})",
            lambda call: algorithms.broadcast(call, buffer.data, root),
            rooted=True,
        )

    def reduce(self, buffer: Buffer, root: int, op: str) -> Plan:
        root, algorithms = self.check_rank(root, "root"), self._algorithms(len(buffer.data))
        how = reduction(op, buffer.element)
        return Plan(
            f"reduce({buffer}, {op}, root {root})",
            lambda call: algorithms.reduce(call, buffer.data, root, how),
            rooted=True,
        )

    def reduce_scatter(self, blocks: Sequence[Buffer], result: Buffer, op: str) -> Plan:
        self._check_blocks("reduce_scatter", blocks, result)
        how, parts = reduction(op, result.element), _bytes(blocks)
        algorithms = self._algorithms(sum(map(len, parts)))

        def run(call: Call) -> None:
            algorithms.reduce_scatter(call, _apart(parts, [result.data]), result.data, how)

        return Plan(f"reduce_scatter({_describe(blocks)}, {op})", run)

    def all_gather(self, own: Buffer, blocks: Sequence[Buffer]) -> Plan:
        self._check_blocks("all_gather", blocks, own)
        parts = _bytes(blocks)
        algorithms = self._algorithms(sum(map(len, parts)))

        def run(call: Call) -> None:
            parts[call.rank][:] = own.data
            algorithms.all_gather(call, parts)

        return Plan(f"all_gather({_describe(blocks)})", run)

    def gather(self, own: Buffer, blocks: Sequence[Buffer], root: int) -> Plan:
        root, algorithms = self._rooted("gather", own, blocks, root)
        parts = _bytes(blocks)
        return Plan(
            f"gather({own} per rank, root {root})",
            lambda call: algorithms.gather(call, own.data, parts, root),
            rooted=True,
        )

    def scatter(self, blocks: Sequence[Buffer], own: Buffer, root: int) -> Plan:
        root, algorithms = self._rooted("scatter", own, blocks, root)
        parts = _bytes(blocks)
        return Plan(
            f"scatter({own} per rank, root {root})",
            lambda call: algorithms.scatter(call, parts, own.data, root),
            rooted=True,
        )

    def all_to_all(
        self, sources: Sequence[Buffer], targets: Sequence[Buffer], *, even: bool, overlapping: bool
    ) -> Plan:
        """`even` says that every rank knows all blocks to be of one size. Otherwise sizes are checked as
        the blocks arrive."""
        self._check_count("all_to_all", targets)
        self._check_blocks("all_to_all", sources, targets[self._rank])
        self._check_blocks("all_to_all", targets, sources[self._rank])
        outgoing, incoming = _bytes(sources), _bytes(targets)
        algorithms: ModuleType = small if even and len(outgoing[0]) <= _SMALL_ALL_TO_ALL_BLOCK else large

        def run(call: Call) -> None:
            algorithms.all_to_all(
                call, [part.copy() for part in outgoing] if overlapping else outgoing, incoming
            )

        return Plan(f"all_to_all({_describe(sources) if even else sources[0].element.name})", run)

    def check_rank(self, rank: int, role: str) -> int:
        rank = operator.index(rank)
        if not 0 <= rank < self._size:
            raise ValueError(f"{role} is {rank}, but the ranks are 0 to {self._size - 1}")
        return rank

    def _algorithms(self, nbytes: int) -> ModuleType:
        return small if nbytes <= SMALL_BYTES_PER_RANK * self._size or self._size == 1 else large

    def _rooted(self, name: str, own: Buffer, blocks: Sequence[Buffer], root: int) -> tuple[int, ModuleType]:
        root = self.check_rank(root, "root")
        if root == self._rank:
            self._check_blocks(name, blocks, own)
            if any(block.length != own.length for block in blocks):
                raise ValueError(f"{name} needs {own} for every rank, not {_describe(blocks)}")
        return root, self._algorithms(len(own.data) * self._size)

    def _check_count(self, name: str, blocks: Sequence[Buffer]) -> None:
        if len(blocks) != self._size:
            raise ValueError(f"{name} needs a block for each of {self._size} ranks, not {len(blocks)}")

    def _check_blocks(self, name: str, blocks: Sequence[Buffer], own: Buffer) -> None:
        self._check_count(name, blocks)
        for block in blocks:
            if block.element.name != own.element.name:
                raise TypeError(f"{name} cannot mix {block.element.name} with {own.element.name}")
        if blocks[self._rank].length != own.length:
            raise ValueError(f"{name} has {own} for this rank, whose block is {blocks[self._rank]}")
