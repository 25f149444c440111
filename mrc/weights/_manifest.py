"""What a version holds, and how it is cut up.

A block is part of one tensor, and has a digest: it is the unit of change. A piece is a run of blocks: it is
the unit that subscribers are told to fetch.
"""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import xxhash

from mrc.weights._tensors import ALIGNMENT, Memory, Spec

PROTOCOL = 2
_BLOCK = 512 << 10
_PIECES = 64  # enough to spread a version; more would only cost messages
_LARGEST_PIECE = 32 << 20
_DIGEST = 16


class Block(NamedTuple):
    start: int
    stop: int
    digest: bytes

    def is_in(self, memory: Memory) -> bool:
        return _digest(memory, self.start, self.stop) == self.digest


def _digest(memory: Memory, start: int, stop: int) -> bytes:
    return xxhash.xxh3_128_digest(memory.data[start:stop])


def size_of(specs: Sequence[Spec]) -> int:
    return max((spec.offset + spec.nbytes for spec in specs), default=0)


def _ranges(specs: Sequence[Spec]) -> list[tuple[int, int]]:
    tensors = sorted({(spec.offset, spec.offset + spec.nbytes) for spec in specs})
    return [(at, min(at + _BLOCK, stop)) for start, stop in tensors for at in range(start, stop, _BLOCK)]


def _check_layout(specs: Sequence[Spec], blocks: int) -> None:
    """Before anything is allocated: the tensors follow each other, and have a digest for each block."""
    end = 0
    for offset, nbytes in sorted({(spec.offset, spec.nbytes) for spec in specs}):
        if not (type(offset) is type(nbytes) is int and 0 <= offset <= end + ALIGNMENT and nbytes >= 0):
            raise ValueError("a tensor is out of place")
        end, blocks = max(end, offset + nbytes), blocks + nbytes // -_BLOCK
    if blocks:
        raise ValueError("the digests do not match the tensors")


class Manifest:
    def __init__(self, version: int, specs: list[Spec], blocks: list[Block]) -> None:
        self.version, self.specs, self.blocks = version, specs, blocks
        self.nbytes = size_of(specs)
        most = min(max(self.nbytes // _PIECES, _BLOCK), _LARGEST_PIECE)
        self.pieces: list[list[Block]] = []
        for block in blocks:
            if not self.pieces or block.stop - self.pieces[-1][0].start > most:
                self.pieces.append([])
            self.pieces[-1].append(block)

    @classmethod
    def of(cls, version: int, specs: list[Spec], memory: Memory) -> Self:
        return cls(version, specs, [Block(*each, _digest(memory, *each)) for each in _ranges(specs)])

    @cached_property
    def text(self) -> str:
        return json.dumps([self.version, self.specs, b"".join(each.digest for each in self.blocks).hex()])

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            version, rows, hexadecimal = json.loads(text)
        except RecursionError:
            raise ValueError("the manifest is nested too deeply") from None
        specs = [Spec(name, dtype, tuple(shape), *rest) for name, dtype, shape, *rest in rows]
        joined = bytes.fromhex(hexadecimal)
        digests = [joined[at : at + _DIGEST] for at in range(0, len(joined), _DIGEST)]
        _check_layout(specs, len(digests))
        return cls(version, specs, [Block(*each, d) for each, d in zip(_ranges(specs), digests, strict=True)])
