"""Finds the object from which a torch storage or a DLPack capsule borrows its memory.

Neither library shows it to Python, nor stops it from resizing. It lies a few pointers away, past deleters
that tell each kind of borrowing from all others. A path is followed only if, on a sample made here, it led
to the sample's base, and only while each deleter on the way is the sample's.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from mrc._transport.native import ffi

_WORDS = ffi.typeof("uintptr_t *")
_WORD = ffi.sizeof("uintptr_t")
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# A step is two indices of words in a struct: its deleter, if it has one, and the pointer to follow.
Steps = list[tuple[int | None, int]]
_STORAGE: Steps = [(3, 4), (4, 1)]  # StorageImpl's DataPtr, then what its std::function has captured
_DLPACK: list[Steps] = [[(2, 1)], [(7, 6)]]  # DLManagedTensorVersioned, DLManagedTensor
_TENSOR: list[Steps] = [[(None, 2)], [(None, 0), (None, 2)]]  # to a TensorImpl's StorageImpl


class _Path(NamedTuple):
    kind: bytes  # a capsule's name; empty for a storage
    steps: list[tuple[int | None, int, int]]  # each with the sample's deleter
    to_storage: bool


def hidden_base(view: Any) -> Any:
    """A buffer or a storage, or None if `view`, a storage or a capsule, is of no known kind."""
    torch = sys.modules.get("torch")
    kind, start = _start(view)
    for path in _paths(sys.modules.get("numpy"), torch):
        if path.kind != kind:
            continue
        address = start
        for deleter_at, next_at, deleter in path.steps:
            words = ffi.cast(_WORDS, address)
            if deleter_at is not None and words[deleter_at] != deleter:
                break
            address = words[next_at]
        else:
            if torch is not None and path.to_storage:
                return torch.UntypedStorage._new_with_weak_ptr(address)
            return ctypes.cast(address, ctypes.py_object).value
    return None


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def _start(view: Any) -> tuple[bytes, int]:
    if is_capsule(view):
        name = _capsule_name(view)
        return name or b"unnamed", _capsule_pointer(view, name)
    return b"", view._cdata


def _samples(numpy: Any, torch: Any) -> Iterator[tuple[Any, Any, list[Steps]]]:
    """Views, each with its base and the steps that may lead there."""
    to_tensor = [dlpack + tensor for dlpack in _DLPACK for tensor in _TENSOR]
    if numpy is not None:
        array = numpy.zeros(1)
        yield numpy.from_dlpack(array).base, array, _DLPACK
    if torch is not None:
        data, tensor = bytearray(1), torch.zeros(1, dtype=torch.uint8, device="cpu")
        storage = tensor.untyped_storage()
        yield torch.frombuffer(data, dtype=torch.uint8).untyped_storage(), data, [_STORAGE]
        yield storage[:1], storage, [[(3, 4)]]
        yield torch.from_dlpack(tensor).untyped_storage(), storage, [_STORAGE + rest for rest in to_tensor]
    if numpy is not None and torch is not None:
        yield torch.from_numpy(array).untyped_storage(), array, [_STORAGE]
        yield torch.from_dlpack(array).untyped_storage(), array, [_STORAGE + rest for rest in _DLPACK]
        yield numpy.from_dlpack(tensor).base, storage, to_tensor


@functools.cache
def _paths(numpy: Any, torch: Any) -> list[_Path]:
    paths = []
    # Read as a file, a wrong pointer is an error and not a crash.
    with contextlib.suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:

        def word(address: int, index: int) -> int:
            memory.seek(address + index * _WORD)
            return int.from_bytes(memory.read(_WORD), sys.byteorder)

        for view, base, candidates in _samples(numpy, torch):
            to_storage = hasattr(base, "_cdata")
            for candidate in candidates:
                (kind, address), steps = _start(view), []
                with contextlib.suppress(OSError, OverflowError):
                    for deleter_at, next_at in candidate:
                        steps.append((deleter_at, next_at, word(address, deleter_at or 0)))
                        address = word(address, next_at)
                    if address == (base._cdata if to_storage else id(base)):
                        paths.append(_Path(kind, steps, to_storage))
                        break
    return paths
