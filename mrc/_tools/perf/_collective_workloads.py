"""The arrays of one timed collective, and the check of its result."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrc import Group
from mrc._tools.internals.groups import Handle

Array = NDArray[Any]

# nccl-tests' names, and the type in which a result is worked out to check it.
DATATYPES = {name: name for name in ("int8", "uint8", "int32", "uint32", "int64", "uint64")} | {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "bfloat16": "float32",
}
OPS = ("sum", "prod", "min", "max", "avg")

_UFUNCS: dict[str, np.ufunc] = {"prod": np.multiply, "min": np.minimum, "max": np.maximum}
_PERIOD = 4099  # a prime, so that a misplaced chunk is unlikely to land on equal values
_LARGEST_SUM = 127  # exact in every type


class Kind(NamedTuple):
    name: str
    bus_factor: Callable[[int], float]
    sends_blocks: bool = False  # one for each rank
    receives_blocks: bool = False
    reduces: bool = False
    rooted: bool = False


def _others(ranks: int) -> float:
    return (ranks - 1) / ranks


KINDS = {
    kind.name: kind
    for kind in (
        Kind("all_reduce", lambda ranks: 2 * _others(ranks), reduces=True),
        Kind("all_gather", _others, receives_blocks=True),
        Kind("reduce_scatter", _others, sends_blocks=True, reduces=True),
        Kind("all_to_all", _others, sends_blocks=True, receives_blocks=True),
        Kind("broadcast", lambda _: 1, rooted=True),
        Kind("reduce", lambda _: 1, reduces=True, rooted=True),
        Kind("gather", _others, receives_blocks=True, rooted=True),
        Kind("scatter", _others, sends_blocks=True, rooted=True),
    )
}


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise ValueError("bfloat16 needs torch: pip install 'mrc-transport[torch]'") from None


class Workload:
    """`count` is the elements in one block, and `nbytes` the size of the larger array, as in nccl-tests."""

    def __init__(
        self, group: Group, kind: Kind, nbytes: int, datatype: str, op: str, root: int, in_place: bool
    ) -> None:
        self.kind = kind
        self._group, self._op, self._root = group, op, root
        self._dtype = np.dtype(DATATYPES[datatype])
        self._is_bfloat = datatype == "bfloat16"
        stored = np.dtype(np.int16) if self._is_bfloat else self._dtype
        sent = group.world_size if kind.sends_blocks else 1
        received = group.world_size if kind.receives_blocks else 1
        self.count = nbytes // stored.itemsize // max(sent, received)
        self.nbytes = self.count * stored.itemsize * max(sent, received)
        if in_place:
            whole = np.empty((max(sent, received), self.count), stored)
            own = whole[group.rank : group.rank + 1] if len(whole) > 1 else whole
            self._source, self._result = (whole if sent > 1 else own), (whole if received > 1 else own)
        else:
            self._source = np.empty((sent, self.count), stored)
            self._result = np.empty((received, self.count), stored)
        self._arguments = self._typed(self._source), self._typed(self._result)
        self.fill()

    def fill(self) -> None:
        self._result[:] = _LARGEST_SUM
        for block, row in enumerate(self._source):
            row[:] = self._repeated(self._pattern(self._group.rank, block))

    def start(self) -> Handle[Any]:
        """Collectives that only work in place copy their input first, and that is timed too."""
        kind, (source, result) = self.kind, self._arguments
        call: Callable[..., Handle[Any]] = getattr(self._group, kind.name)
        options = ({"op": self._op} if kind.reduces else {}) | ({"root": self._root} if kind.rooted else {})
        if kind.sends_blocks or kind.receives_blocks:
            return call(source, result, **options)
        if self._source is not self._result and (kind.reduces or self._group.rank == self._root):
            self._result[:] = self._source
        return call(result, **options)

    def count_wrong(self) -> int:
        kind, rank = self.kind, self._group.rank
        if kind.name in ("reduce", "gather") and rank != self._root:
            return 0
        block = rank if kind.sends_blocks else 0
        if kind.reduces:
            expected = [self._reduced(block)]
        else:
            senders = range(self._group.world_size) if kind.receives_blocks else [self._root]
            expected = [self._pattern(sender, block) for sender in senders]
        pairs = zip(self._result, map(self._repeated, expected), strict=True)
        return sum(int(np.count_nonzero(row != right)) for row, right in pairs)

    def _pattern(self, rank: int, block: int) -> Array:
        """Small whole numbers, whose sums and products are exact in any order."""
        values = np.random.default_rng([rank, block]).integers(1, _LARGEST_SUM, _PERIOD)
        if self.kind.reduces and self._op not in ("min", "max"):
            ranks = self._group.world_size
            turn = (np.arange(_PERIOD) + rank) % ranks
            if self._op == "prod":
                values = np.where(turn < 2, values % 10 + 1, 1)
            else:
                values = np.where(turn < 8, values % 15 + 1, 0)
        return values.astype(self._dtype)

    def _reduced(self, block: int) -> Array:
        ranks = self._group.world_size
        patterns = (self._pattern(rank, block) for rank in range(ranks))
        total: Array = functools.reduce(_UFUNCS.get(self._op, np.add), patterns)
        if self._op != "avg":
            return total
        return total / ranks if self._dtype.kind == "f" else (total.astype(int) // ranks).astype(self._dtype)

    def _repeated(self, pattern: Array) -> Array:
        if self._is_bfloat:
            torch = _torch()
            pattern = torch.from_numpy(pattern).bfloat16().view(torch.int16).numpy()
        return np.tile(pattern, self.count // _PERIOD + 1)[: self.count]

    def _typed(self, array: Array) -> Any:
        flat = array.reshape(-1)
        return _torch().from_numpy(flat).view(_torch().bfloat16) if self._is_bfloat else flat
