"""Arrays, tensors and other buffers as flat bytes with an element type."""

import functools
import itertools
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrc._transport import byte_view

Bytes = NDArray[np.uint8]

_TORCH_KINDS = {"bool": "b", "int": "i", "uint": "u", "float": "f", "bfloat": "f", "complex": "c"}


class Element(NamedTuple):
    """`name` is the same for numpy and torch. `number` is the library's, and `kind` is as in numpy."""

    name: str
    size: int
    number: str
    kind: str
    swapped: bool = False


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
    number = {"g": "longdouble", "G": "clongdouble"}.get(dtype.char, dtype.name)
    kind = (
        "f" if number.startswith(("bfloat", "float8")) else dtype.kind
    )  # which is "V" for ml_dtypes' floats
    return Element(str(dtype), dtype.itemsize, number, kind, not dtype.isnative)


@functools.lru_cache(maxsize=64)
def _torch_element(dtype: Any) -> Element:
    name = str(dtype).removeprefix("torch.")
    return Element(name, dtype.itemsize, name, _TORCH_KINDS.get(re.split(r"\d", name)[0], "V"))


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


def cut(data: Bytes, sizes: Iterable[int]) -> list[Bytes]:
    return [data[start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def shares(total: int, parts: int) -> list[int]:
    """As numpy.array_split divides: the first few get one more."""
    share, rest = divmod(total, parts)
    return [share + 1] * rest + [share] * (parts - rest)
