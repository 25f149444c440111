"""Arrays, tensors and other buffers as flat bytes with an element type."""

import functools
import itertools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrc._transport import byte_view

Bytes = NDArray[np.uint8]

# numpy lacks bfloat16 and the like, and its float16 arithmetic is not vectorised.
_TORCH_TYPES_LEFT_TO_NUMPY = frozenset(
    ["bool", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


class Element(NamedTuple):
    """`name` is the same for numpy and torch. `dtype` belongs to the library that does the arithmetic."""

    name: str
    size: int
    dtype: Any


class Buffer(NamedTuple):
    data: Bytes
    element: Element

    @property
    def length(self) -> int:
        return len(self.data) // self.element.size

    def split(self, lengths: Iterable[int]) -> list["Buffer"]:
        return [
            Buffer(part, self.element) for part in cut(self.data, (n * self.element.size for n in lengths))
        ]

    def __str__(self) -> str:
        return f"{self.length} x {self.element.name}"


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.lru_cache(maxsize=64)
def _numpy_element(dtype: np.dtype[Any]) -> Element:
    if dtype.hasobject or dtype.itemsize == 0:
        raise TypeError(f"arrays of dtype {dtype} cannot be sent: they hold Python objects or nothing")
    return Element(str(dtype), dtype.itemsize, dtype)


@functools.lru_cache(maxsize=64)
def _torch_element(dtype: Any) -> Element:
    name = str(dtype).removeprefix("torch.")
    return Element(name, dtype.itemsize, np.dtype(name) if name in _TORCH_TYPES_LEFT_TO_NUMPY else dtype)


def as_array(value: Any) -> Any:
    """An array or tensor, which has a shape and a dtype, on the same memory."""
    if isinstance(value, np.ndarray) or is_tensor(value):
        return value
    if isinstance(value, np.generic):
        value = np.array(value)
        value.flags.writeable = False
        return value
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        raise TypeError(f"expected an array, a tensor or a buffer, not {type(value).__name__}") from None


def as_buffer(value: Any, *, writable: bool) -> Buffer:
    array = as_array(value)
    if not isinstance(array, np.ndarray):
        return Buffer(np.frombuffer(byte_view(array, writable), np.uint8), _torch_element(array.dtype))
    element = _numpy_element(array.dtype)
    if not array.flags.c_contiguous:
        raise ValueError("the array is not C-contiguous; numpy.ascontiguousarray makes a copy that is")
    if writable and not array.flags.writeable:
        raise ValueError("the array is read-only, and the result would be stored in it")
    # Pinned from now on, since the collective may wait long for its turn.
    flat = np.asarray(array).reshape(-1).view(np.uint8)
    return Buffer(np.frombuffer(byte_view(flat, writable), np.uint8), element)


def empty(nbytes: int) -> Bytes:
    return np.empty(nbytes, np.uint8)


def cut(data: Bytes, sizes: Iterable[int]) -> list[Bytes]:
    return [data[start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def shares(total: int, parts: int) -> list[int]:
    """As numpy.array_split divides: the first few get one more."""
    share, rest = divmod(total, parts)
    return [share + 1] * rest + [share] * (parts - rest)


def divide(data: Bytes, parts: int, unit: int = 1) -> list[Bytes]:
    """Nearly equal parts, each a whole number of `unit` bytes."""
    return cut(data, (share * unit for share in shares(len(data) // unit, parts)))


def unpack(packed: Bytes, blocks: list[Bytes]) -> None:
    for block, part in zip(blocks, cut(packed, map(len, blocks)), strict=True):
        block[:] = part
