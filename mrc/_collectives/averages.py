"""Sums that cannot overflow, for averages.

A partial sum travels in the array's own type while that holds it, and otherwise in a wider form. Its length
says which. Dividing first would keep it narrow, but would lose remainders and subnormal numbers.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrc._collectives.buffers import Bytes, Element
from mrc._collectives.launch import MAX_RANKS

Array = NDArray[Any]

_SCALE = 2.0 ** -(MAX_RANKS - 1).bit_length()  # the sum of all ranks' values fits their type after this


class Average:
    """A `Reduction`. Subclasses say what the wide form is, and are added element by element in it."""

    in_place = False

    def __init__(self, element: Element, dtype: Any, wide: Any, parts: int = 1) -> None:
        """An element holds one number of `dtype`, or two if it is complex. Each takes `parts` of `wide`."""
        self.unit = element.size
        self._dtype = dtype
        self._wide = np.dtype(wide)
        self.growth: int = parts * self._wide.itemsize // dtype.itemsize

    def combine(self, first: Bytes, second: Bytes, room: Bytes) -> Bytes:
        if not len(room):
            return room
        total: Array = self._widened(first, len(room)) + self._widened(second, len(room))
        return total.view(np.uint8)

    def finish(self, partial: Bytes, result: Bytes, ranks: int) -> None:
        if ranks == 1:
            result[:] = partial
        elif len(result):
            self._divide(partial.view(self._wide), ranks, result)

    def _widened(self, partial: Bytes, nbytes: int) -> Array:
        return self._widen(partial) if len(partial) == nbytes else partial.view(self._wide)

    def _widen(self, data: Bytes) -> Array:
        wide: Array = data.view(self._dtype).astype(self._wide)
        return wide

    def _divide(self, total: Array, ranks: int, result: Bytes) -> None:
        result.view(self._dtype)[:] = total / ranks


class _Integers(Average):
    def _divide(self, total: Array, ranks: int, result: Bytes) -> None:
        # Towards zero, as NCCL and torch do.
        result.view(self._dtype)[:] = np.abs(total) // ranks * np.sign(total)


class _LongIntegers(Average):
    """Nothing is wider than 64 bits, so the upper and the lower halves are summed apart."""

    def _widen(self, data: Bytes) -> Array:
        values = data.view(self._dtype)
        return np.concatenate([values >> 32, values & 0xFFFFFFFF], dtype=self._wide, casting="unsafe")

    def _divide(self, total: Array, ranks: int, result: Bytes) -> None:
        upper, lower = total.reshape(2, -1)
        upper, carried = np.divmod(upper, ranks)
        lower, rest = np.divmod((carried << 32) + lower, ranks)
        floor = (upper << 32) + lower
        result.view(self._dtype)[:] = floor + ((floor < 0) & (rest != 0) & (self._dtype.kind == "i"))


class _ShortFloats(Average):
    """Summed as float32. That has only the range of bfloat16, but bits to spare for scaling any of them."""

    def _widen(self, data: Bytes) -> Array:
        if isinstance(self._dtype, np.dtype):
            values = super()._widen(data)
        else:
            values = self._tensor(data).float().numpy()
        values *= _SCALE
        return values

    def _divide(self, total: Array, ranks: int, result: Bytes) -> None:
        mean = total / np.float32(ranks * _SCALE)
        if isinstance(self._dtype, np.dtype):
            result.view(self._dtype)[:] = mean
        else:
            self._tensor(result).copy_(sys.modules["torch"].from_numpy(mean))

    def _tensor(self, data: Bytes) -> Any:
        return sys.modules["torch"].frombuffer(data, dtype=self._dtype)


class _Floats(Average):
    """Summed in their own type until that overflows, which the processor notices at no cost."""

    def combine(self, first: Bytes, second: Bytes, room: Bytes) -> Bytes:
        if len(first) == len(second) == len(room):
            try:
                with np.errstate(over="raise"):
                    np.add(first.view(self._dtype), second.view(self._dtype), out=room.view(self._dtype))
                return room
            except FloatingPointError:
                pass
        return super().combine(first, second, room)

    def finish(self, partial: Bytes, result: Bytes, ranks: int) -> None:
        if len(partial) == len(result):
            np.divide(partial.view(self._dtype), ranks, out=result.view(self._dtype))
        else:
            super().finish(partial, result, ranks)


class _LongFloats(_Floats):
    """Nothing is wider, so a scaled sum goes along, to be used where the plain one has overflowed."""

    def _widen(self, data: Bytes) -> Array:
        values = data.view(self._dtype)
        return np.concatenate([values, values * _SCALE], dtype=self._wide)

    def _divide(self, total: Array, ranks: int, result: Bytes) -> None:
        plain, scaled = total.reshape(2, -1)
        result.view(self._dtype)[:] = np.where(np.isfinite(plain), plain / ranks, scaled / (ranks * _SCALE))


def average(element: Element, kind: str) -> Average:
    """`kind` is as in numpy's dtype.kind. Real and imaginary parts are averaged apart."""
    dtype = element.dtype
    if kind == "c":
        dtype = np.empty(0, dtype).real.dtype if isinstance(dtype, np.dtype) else dtype.to_real()
    if kind in "iu":
        if dtype.itemsize == 8:
            return _LongIntegers(element, dtype, np.int64, parts=2)
        return _Integers(element, dtype, np.int64 if dtype.itemsize == 4 else np.int32)
    if dtype.itemsize < 4:
        return _ShortFloats(element, dtype, np.float32)
    if dtype.itemsize == 4:
        return _Floats(element, dtype, np.float64)
    return _LongFloats(element, dtype, dtype.newbyteorder("="), parts=2)
