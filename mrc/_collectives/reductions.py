"""The arithmetic of reductions, on flat bytes."""

import functools
import sys
from typing import Any, Protocol

import numpy as np

from mrc._collectives.averages import average
from mrc._collectives.buffers import Bytes, Element

# The ufunc, torch's function, and the kinds of element (as in numpy's dtype.kind) that each accepts.
_OPERATIONS: dict[str, tuple[np.ufunc, str, str]] = {
    "sum": (np.add, "add", "biufc"),
    "avg": (np.add, "add", "iufc"),
    "prod": (np.multiply, "mul", "biufc"),
    "min": (np.minimum, "minimum", "biuf"),
    "max": (np.maximum, "maximum", "biuf"),
    "band": (np.bitwise_and, "bitwise_and", "biu"),
    "bor": (np.bitwise_or, "bitwise_or", "biu"),
    "bxor": (np.bitwise_xor, "bitwise_xor", "biu"),
}


class Reduction(Protocol):
    """One operation on one type of element. A rank's own array is a partial result too."""

    unit: int  # bytes in an element
    growth: int  # a partial result is as long as its array, or this many times longer
    in_place: bool  # whether `room` may be an operand

    def combine(self, first: Bytes, second: Bytes, room: Bytes) -> Bytes:
        """Two partial results as one. `room` is as long as their array, and holds the result if it can."""

    def finish(self, partial: Bytes, result: Bytes, ranks: int) -> None:
        """Stores the outcome of a partial result that covers all ranks."""


class _Elementwise:
    growth = 1
    in_place = True

    def __init__(self, op: str, element: Element) -> None:
        self.unit = element.size
        self._op = op
        self._dtype = element.dtype

    def combine(self, first: Bytes, second: Bytes, room: Bytes) -> Bytes:
        dtype = self._dtype
        _OPERATIONS[self._op][0](first.view(dtype), second.view(dtype), out=room.view(dtype))
        return room

    def finish(self, partial: Bytes, result: Bytes, ranks: int) -> None:
        if partial is not result:
            result[:] = partial


class _TorchElementwise(_Elementwise):
    """For types that only tensors have, so torch is already loaded."""

    def _tensor(self, data: Bytes) -> Any:
        return sys.modules["torch"].frombuffer(data, dtype=self._dtype)

    def _widened(self, tensor: Any) -> Any:
        """torch stores 8-bit floats and 32-bit complex numbers, but hardly computes with them."""
        if tensor.is_complex():
            return tensor.cfloat()
        return tensor.float() if self.unit == 1 else tensor

    def combine(self, first: Bytes, second: Bytes, room: Bytes) -> Bytes:
        if len(room):
            apply, out = getattr(sys.modules["torch"], _OPERATIONS[self._op][1]), self._tensor(room)
            operands = self._widened(self._tensor(first)), self._widened(self._tensor(second))
            if operands[0].dtype == out.dtype:
                apply(*operands, out=out)
            else:
                out.copy_(apply(*operands))
        return room


def _kind(element: Element) -> str:
    if element.name.startswith(("bfloat", "float8")):  # numpy's kind for ml_dtypes' floats is "V"
        return "f"
    if isinstance(element.dtype, np.dtype):
        return element.dtype.kind
    return {"float16": "f", "complex32": "c"}.get(element.name, "V")


@functools.lru_cache(maxsize=256)
def reduction(op: str, element: Element) -> Reduction:
    if op not in _OPERATIONS:
        raise ValueError(f"unknown op {op!r}: choose from {', '.join(_OPERATIONS)}")
    if _kind(element) not in _OPERATIONS[op][2]:
        raise TypeError(f"op {op!r} is not defined for {element.name}")
    if op == "avg":
        return average(element, _kind(element))
    return (_Elementwise if isinstance(element.dtype, np.dtype) else _TorchElementwise)(op, element)
