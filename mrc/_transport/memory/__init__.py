"""Pins the memory of buffers and CPU tensors, and refuses what a transfer could not safely use."""

import re
import sys
from typing import Any

from mrc._transport._calls import Pin, introduce, quick_pin
from mrc._transport.memory.aliases import is_mapped_twice as is_mapped_twice
from mrc._transport.memory.locks import PinRef, guard_arrays, held, release
from mrc._transport.memory.owners import hold_owners
from mrc._transport.memory.tensors import StorageLock, lock_binding
from mrc._transport.native import CData, ffi

_BYTES, _POINTER = ffi.typeof("uint8_t[]"), ffi.typeof("uint8_t *")
_from_buffer, _Buffer = ffi.from_buffer, ffi.buffer
_FIELD_NAMES = re.compile(r":[^:]*:")
_POINTER_FORMAT = re.compile(r"[OPz&X]|Z(?![fdge])")
_ndarray: Any = None  # until the first array, since importing numpy is slow
introduce("byte view", _Buffer)


def pin(buffer: Any, writable: bool, *, lasting: bool = False) -> CData:
    """The bytes of `buffer`, which stay alive and in place for as long as the result does.

    `lasting` is for a region: its tensor cannot be given other memory, and its pages are checked afresh.
    """
    quick = None if lasting and type(buffer) not in (bytes, bytearray) else quick_pin(buffer, writable)
    return _pin_any(buffer, writable, lasting) if quick is None else _from_buffer(_BYTES, quick)


def pin_one(buffer: Any, writable: bool) -> Pin:
    """As `pin`, for an operation."""
    return quick_pin(buffer, writable) or Pin(_Buffer(_pin_any(buffer, writable, False)))


def pin_all(buffers: Any, writable: bool) -> list[Pin]:
    """For one buffer, or a list or tuple of them, whose empty ones it leaves out."""
    if not isinstance(buffers, list | tuple):
        return [pin_one(buffers, writable)]
    return [pin for buffer in buffers if (pin := pin_one(buffer, writable)).nbytes]


def byte_view(buffer: Any, writable: bool) -> Any:
    """A flat buffer on what `pin` accepts, pinned for as long as it lives."""
    return _Buffer(pin(buffer, writable))


def _pin_any(buffer: Any, writable: bool, lasting: bool) -> CData:
    global _ndarray
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy is not None and _ndarray is None and hasattr(numpy, "ndarray"):  # else another thread imports it
        guard_arrays(numpy.ndarray)
        introduce("array", numpy.ndarray)
        _ndarray = numpy.ndarray
    if _ndarray is not None and isinstance(buffer, _ndarray):
        flags = buffer.flags
        _check("array", buffer.dtype.hasobject, flags.c_contiguous, writable and not flags.writeable)
    elif torch is not None and isinstance(buffer, torch.Tensor):
        return _pin_tensor(torch, buffer, writable, lasting)
    else:
        buffer = _checked_view(buffer, writable)
    memory = _from_buffer(_BYTES, buffer, writable)
    if len(memory):
        held[PinRef(memory, release)] = hold_owners(buffer, memory, writable, lasting)
    return memory


def _check(noun: str, holds_pointers: bool, contiguous: bool, read_only: bool) -> None:
    if holds_pointers:
        raise TypeError(f"the {noun} holds Python objects or pointers, which mean nothing to a peer")
    if not contiguous:
        raise ValueError(f"the {noun} is not contiguous in C order; make a contiguous copy")
    if read_only:
        raise ValueError(f"the {noun} is read-only, but data would be written into it")


def _checked_view(buffer: Any, writable: bool) -> memoryview:
    try:
        view = memoryview(buffer)
    except TypeError:
        if hasattr(buffer, "__cuda_array_interface__"):
            raise ValueError("the array is on a GPU; copy it to the CPU first") from None
        raise TypeError(
            f"expected a buffer (bytes, bytearray, array, mmap) or a CPU tensor, not {type(buffer).__name__}"
        ) from None
    holds_pointers = view.format != "B" and _POINTER_FORMAT.search(_FIELD_NAMES.sub("", view.format))
    _check("buffer", bool(holds_pointers), view.c_contiguous, writable and view.readonly)
    return view


def _pin_tensor(torch: Any, tensor: Any, writable: bool, lasting: bool) -> CData:
    if not tensor.is_cpu:
        raise ValueError(
            f"the tensor is on {tensor.device}; only CPU tensors can be used, so copy it with .cpu()"
        )
    if tensor.layout != torch.strided:
        raise ValueError(f"the tensor's layout is {tensor.layout}; only dense tensors can be used")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "the tensor is a lazy view whose memory holds other values; resolve it with .clone()"
        )
    _check("tensor", False, tensor.is_contiguous(), False)
    size = tensor.nbytes
    if size == 0:
        return _from_buffer(_BYTES, bytearray())
    # Asking for the address also gives a copy-on-write tensor memory of its own.
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    if not address or tensor.storage_offset() * tensor.element_size() + size > storage.nbytes():
        raise ValueError(
            "the tensor has no memory of its own; its storage is freed, or it wraps another tensor"
        )
    # The collector does not track a plain pointer, so this one outlasts the finalizers of a cycle.
    pointer = ffi.cast(_POINTER, address)
    memory = _from_buffer(_BYTES, _Buffer(pointer, size))
    lock = StorageLock(storage)
    if tensor.data_ptr() != address:
        raise ValueError("another thread moved the tensor's memory during the call")
    owners: list[object] = [lock]
    if not lock.allocation().resizable():  # so the memory may not be torch's own
        owners += hold_owners(storage, memory, writable, lasting)
    if lasting:
        owners += lock_binding(tensor)
    held[PinRef(pointer, release)] = owners
    return memory
