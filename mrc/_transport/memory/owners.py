"""Follows a buffer back to the owner of its memory, and holds everything on the way."""

import array
import ctypes
import mmap
import sys
import weakref
from typing import Any

from mrc._transport.memory.aliases import hold_views
from mrc._transport.memory.bases import hidden_base, is_capsule
from mrc._transport.memory.locks import CtypesLock, is_locked
from mrc._transport.memory.pages import check_pages
from mrc._transport.memory.tensors import StorageLock
from mrc._transport.native import CData, ffi

_BYTES, _ADDRESS = ffi.typeof("uint8_t[]"), ffi.typeof("uintptr_t")
_EXPORTERS = bytes, bytearray, array.array, mmap.mmap
_CTYPES_DATA: Any = ctypes.Array.__mro__[1]


def hold_owners(view: Any, memory: CData, writable: bool, lasting: bool) -> list[object]:
    """What keeps `memory`, which `view` exposes, in place. Raises if it is not fit for the use."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    held: list[object] = []
    while True:
        held.append(view)
        base: Any
        if numpy is not None and isinstance(view, numpy.ndarray):
            held.append(weakref.ref(view))  # stops `resize`
            base = view.base
            if base is None and view.flags.owndata:
                _check_inside(memory, view.__array_interface__["data"][0], view.nbytes)
                return held
        elif type(view) is memoryview:
            held.append(memoryview(view))  # its own export, which outlasts the release of `view`
            base = view.obj
        elif isinstance(view, _EXPORTERS):
            # numpy.ndarray(buffer=...), numpy.memmap and torch.frombuffer keep no export.
            export = ffi.from_buffer(_BYTES, view)
            held.append(export)
            _check_inside(memory, _address(export), len(export))
            if writable:
                _check_writable(view)
            if not isinstance(view, mmap.mmap):
                return held
            base = None
        elif torch is not None and isinstance(view, torch.Tensor):
            base = view.untyped_storage()
        elif torch is not None and isinstance(view, torch.UntypedStorage):
            held.append(lock := StorageLock(view))
            _check_inside(memory, view.data_ptr(), view.nbytes())
            if lock.allocation().resizable():
                return held
            base = hidden_base(lock.allocation())
            if writable and base is not None and not isinstance(base, torch.UntypedStorage):
                _check_writable(base)  # torch only warns, and makes a writable tensor
        elif isinstance(view, _CTYPES_DATA):
            base = _ctypes_base(view)
            if base is None and _owns(view):
                held.append(CtypesLock(view))
                _check_inside(memory, ctypes.addressof(view), ctypes.sizeof(view))
                return held
        elif is_capsule(view):
            base = hidden_base(view)
        elif type(view).__name__ == "DummyArray":  # which numpy's stride tricks put between two arrays
            base = view.base
        else:
            base = None
        if base is None:
            check_pages(view, _address(memory), len(memory), writable, lasting)
            if lasting:
                held += hold_views(_address(memory), len(memory))
            return held
        view = base


def _address(memory: CData) -> int:
    return int(ffi.cast(_ADDRESS, memory))


def _check_inside(memory: CData, start: int, size: int) -> None:
    if not start <= _address(memory) <= start + size - len(memory):
        raise ValueError("the buffer is a view of memory that its owner has since freed or moved")


def _check_writable(owner: Any) -> None:
    if memoryview(owner).readonly:
        raise ValueError(
            f"the memory belongs to a read-only {type(owner).__name__}, but data would be written into it"
        )


def _owns(data: Any) -> bool:
    return bool(data._b_needsfree_) or is_locked(data)


def _ctypes_base(data: Any) -> Any:
    """The structure or array that `data` is part of, or what `from_buffer` or a pointer has kept for it."""
    if _owns(data):
        return None
    start, parent = ctypes.addressof(data), data._b_base_
    kept = (data if parent is None else parent)._objects
    array_of_pointer = getattr(parent, "_arr", None)  # set by `ndarray.ctypes.data_as`
    for base in (parent, array_of_pointer, *(kept.values() if isinstance(kept, dict) else [kept])):
        try:
            extent = ffi.from_buffer(_BYTES, base)
        except (TypeError, ValueError, BufferError):
            continue
        if base is not data and 0 <= start - _address(extent) <= len(extent) - ctypes.sizeof(data):
            return base
    return None
