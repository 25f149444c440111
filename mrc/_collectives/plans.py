"""Checks a collective's arguments, and describes it.

A description holds all that ranks must agree on. Buffers are read only when the plan runs, since an earlier
collective may still be writing them.
"""

import functools
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mrc._collectives.buffers import Buffer, Element
from mrc._collectives.call import COLLECTIVE, Call, Collectives
from mrc._transport import ffi, lib

TUNING: dict[str, int] = {}  # further fields of every `struct mrc_collective`

# The kinds of element, as in numpy's dtype.kind, that each op accepts.
_OPS = {"sum": "biufc", "avg": "iufc", "prod": "biufc", "min": "biuf", "max": "biuf"}
_OPS |= dict.fromkeys(["band", "bor", "bxor"], "biu")
_PARTS = ffi.typeof("struct mrc_part[]")


class Plan(NamedTuple):
    """If `run` is a program's own function, it runs on the communicator's thread, and so needs the GIL."""

    description: str
    run: Callable[[Call], None]


def in_sequence(plans: Sequence[Plan]) -> Plan:
    """Several collectives as one call."""
    if len(plans) == 1:
        return plans[0]
    description, runs = " + ".join(plan.description for plan in plans), [plan.run for plan in plans]
    native = [run for run in runs if isinstance(run, Collectives)]
    if plans and len(native) == len(runs):
        return Plan(description, Collectives([each for run in native for each in run.structs], native))

    def run(call: Call) -> None:
        for each in runs:
            each(call)

    return Plan(description, run)


@functools.lru_cache(maxsize=256)
def _arithmetic(op: str, element: Element) -> dict[str, int]:
    if op not in _OPS:
        raise ValueError(f"unknown op {op!r}: choose from {', '.join(_OPS)}")
    number = getattr(lib, f"MRC_{element.number.upper()}", None) if element.kind in _OPS[op] else None
    if number is None:
        raise TypeError(f"op {op!r} is not defined for {element.name}")
    return {"type": number, "op": getattr(lib, f"MRC_{op.upper()}"), "swapped": element.swapped}


def _part(buffer: Buffer) -> tuple[Any, int]:
    return ffi.from_buffer(buffer.data), len(buffer.data)


def _plan(
    description: str,
    kind: int,
    own: Buffer | None = None,
    sources: Sequence[Buffer] = (),
    targets: Sequence[Buffer] = (),
    **fields: Any,
) -> Plan:
    if own is not None:
        fields["own"] = _part(own)
    if sources:
        fields["sources"] = ffi.new(_PARTS, list(map(_part, sources)))
    if targets:
        fields["targets"] = ffi.new(_PARTS, list(map(_part, targets)))
    collective = ffi.new(COLLECTIVE, {"kind": kind, **fields, **TUNING})
    return Plan(description, Collectives([collective], [fields, *sources, *targets]))


def _describe(blocks: Sequence[Buffer]) -> str:
    lengths = [block.length for block in blocks]
    if min(lengths) == max(lengths):
        return f"{blocks[0]} per rank"
    shown = str(lengths) if len(lengths) <= 8 else f"uneven blocks #{zlib.crc32(str(lengths).encode()):08x}"
    return f"{shown} x {blocks[0].element.name}"


class Planner:
    """Makes one rank's plans. `blocks` always has one buffer per rank. Sources may overlap targets."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank = rank
        self._size = size

    def barrier(self) -> Plan:
        return _plan("barrier()", lib.MRC_BARRIER)

    def all_reduce(self, buffer: Buffer, op: str) -> Plan:
        how = _arithmetic(op, buffer.element)
        return _plan(f"all_reduce({buffer}, {op})", lib.MRC_ALL_REDUCE, buffer, (), (), **how)

    def broadcast(self, buffer: Buffer, root: int) -> Plan:
        root = self.check_rank(root, "root")
        return _plan(f"broadcast({buffer}, root {root})", lib.MRC_BROADCAST, buffer, root=root)

    def reduce(self, buffer: Buffer, root: int, op: str) -> Plan:
        root, how = self.check_rank(root, "root"), _arithmetic(op, buffer.element)
        return _plan(f"reduce({buffer}, {op}, root {root})", lib.MRC_REDUCE, buffer, (), (), root=root, **how)

    def reduce_scatter(self, blocks: Sequence[Buffer], result: Buffer, op: str) -> Plan:
        self._check_blocks("reduce_scatter", blocks, result)
        description, how = f"reduce_scatter({_describe(blocks)}, {op})", _arithmetic(op, result.element)
        return _plan(description, lib.MRC_REDUCE_SCATTER, result, blocks, (), **how)

    def all_gather(self, own: Buffer, blocks: Sequence[Buffer]) -> Plan:
        self._check_blocks("all_gather", blocks, own)
        return _plan(f"all_gather({_describe(blocks)})", lib.MRC_ALL_GATHER, own, targets=blocks)

    def gather(self, own: Buffer, blocks: Sequence[Buffer], root: int) -> Plan:
        root = self._check_rooted("gather", own, blocks, root)
        return _plan(f"gather({own} per rank, root {root})", lib.MRC_GATHER, own, targets=blocks, root=root)

    def scatter(self, blocks: Sequence[Buffer], own: Buffer, root: int) -> Plan:
        root = self._check_rooted("scatter", own, blocks, root)
        return _plan(f"scatter({own} per rank, root {root})", lib.MRC_SCATTER, own, blocks, root=root)

    def all_to_all(
        self, sources: Sequence[Buffer], targets: Sequence[Buffer], *, even: bool, overlapping: bool = False
    ) -> Plan:
        """`even` says that every rank knows all blocks to be of one size. Otherwise sizes are checked as
        the blocks arrive. The library finds any overlap itself."""
        self._check_count("all_to_all", targets)
        self._check_blocks("all_to_all", sources, targets[self._rank])
        self._check_blocks("all_to_all", targets, sources[self._rank])
        description = f"all_to_all({_describe(sources) if even else sources[0].element.name})"
        return _plan(description, lib.MRC_ALL_TO_ALL, None, sources, targets, uneven=not even)

    def check_rank(self, rank: int, role: str) -> int:
        rank = operator.index(rank)
        if not 0 <= rank < self._size:
            raise ValueError(f"{role} is {rank}, but the ranks are 0 to {self._size - 1}")
        return rank

    def _check_rooted(self, name: str, own: Buffer, blocks: Sequence[Buffer], root: int) -> int:
        root = self.check_rank(root, "root")
        if root == self._rank:
            self._check_blocks(name, blocks, own)
            if any(block.length != own.length for block in blocks):
                raise ValueError(f"{name} needs {own} for every rank, not {_describe(blocks)}")
        return root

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
