"""The arithmetic of reductions, on flat bytes."""

import functools
import sys
from typing import Any

import numpy as np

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


class Reduction:
    """One operation on one type of element."""

    def __init__(self, op: str, element: Element) -> None:
        self.op = op
        self.unit = element.size
        self._dtype = element.dtype

    def combine(self, first: Bytes, second: Bytes, result: Bytes) -> None:
        """`result` may be either operand."""
        dtype = self._dtype
        _OPERATIONS[self.op][0](first.view(dtype), second.view(dtype), out=result.view(dtype))

    def finish(self, result: Bytes, ranks: int) -> None:
        """Called once on what holds the contributions of all ranks."""
        if self.op == "avg" and len(result):
            self._divide(result, ranks)

    def _divide(self, result: Bytes, ranks: int) -> None:
        values = result.view(self._dtype)
        if values.dtype.kind in "iu":
            # Towards zero, as NCCL and torch do; and 64 bits wide, since `ranks` may not fit the type.
            divisor = np.array([ranks], f"{values.dtype.kind}8")
            values[:] = (values - np.fmod(values, divisor)) // divisor
        else:
            values /= ranks


class _TorchReduction(Reduction):
    """For types that only tensors have, so torch is already loaded."""

    def _tensor(self, data: Bytes) -> Any:
        return sys.modules["torch"].frombuffer(data, dtype=self._dtype)

    def _widened(self, tensor: Any) -> Any:
        """torch stores 8-bit floats and 32-bit complex numbers, but hardly computes with them."""
        if tensor.is_complex():
            return tensor.cfloat()
        return tensor.float() if self.unit == 1 else tensor

    def _apply(self, function: str, first: Any, second: Any, result: Bytes) -> None:
        apply, out = getattr(sys.modules["torch"], function), self._tensor(result)
        if first.dtype == out.dtype:
            apply(first, second, out=out)
        else:
            out.copy_(apply(first, second))

    def combine(self, first: Bytes, second: Bytes, result: Bytes) -> None:
        if len(result):
            operands = self._widened(self._tensor(first)), self._widened(self._tensor(second))
            self._apply(_OPERATIONS[self.op][1], *operands, result)

    def _divide(self, result: Bytes, ranks: int) -> None:
        self._apply("div", self._widened(self._tensor(result)), ranks, result)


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
    return (Reduction if isinstance(element.dtype, np.dtype) else _TorchReduction)(op, element)
