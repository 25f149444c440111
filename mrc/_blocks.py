"""Checks the index arrays of a batch of blocks, which go to C in one call."""

from typing import Any, TypeAlias

from mrc._native import CData, ffi, lib
from mrc._options import whole_number

BlockIds: TypeAlias = tuple[Any, Any, int]  # source_ids, target_ids, block_size


class Blocks:
    def __init__(self, ids: BlockIds, source_size: int, target_size: int) -> None:
        self._size = whole_number("block_size", ids[2], 1, 2**63 - 1)
        self._sources = self._checked("source_ids", ids[0], source_size // self._size)
        self._targets = self._checked("target_ids", ids[1], target_size // self._size)
        if len(self._sources) != len(self._targets):
            raise ValueError(f"there are {len(self._sources)} source_ids but {len(self._targets)} target_ids")

    def _checked(self, name: str, given: Any, available: int) -> CData:
        import numpy

        ids = numpy.asarray(given).copy()  # a copy, so that no other thread changes it after the check
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise TypeError(f"{name} must be a flat sequence of integers")
        if ids.size and not 0 <= int(ids.min()) <= int(ids.max()) < available:
            bad = ids.min() if ids.min() < 0 else ids.max()
            raise ValueError(
                f"{name} has block {bad}, out of range for {available} blocks of {self._size} bytes"
            )
        return ffi.from_buffer("uint64_t[]", ids.astype(numpy.uint64, copy=False))

    def attach(self, op: CData) -> int:
        return int(lib.mrc_set_blocks(op, self._sources, self._targets, len(self._sources), self._size))
