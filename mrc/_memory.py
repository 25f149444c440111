"""Pins the memory of buffers and CPU tensors, and refuses what a transfer could not safely use."""

import re
import sys
from typing import Any

from mrc._native import CData, ffi

_BYTES = ffi.typeof("uint8_t[]")
_from_buffer = ffi.from_buffer
_FIELD_NAMES = re.compile(r":[^:]*:")
_POINTER_FORMAT = re.compile(r"[OPz&X]|Z(?![fdge])")


def pin(buffer: Any, writable: bool, *, lasting: bool = False) -> CData:
    """The bytes of `buffer`, which stay alive and in place for as long as the result does.

    With `lasting`, a tensor's storage can never be resized again. That is right for a region, but would break
    code that frees and refills its tensors between transfers, as FSDP does.
    """
    kind = type(buffer)
    if kind is not bytearray and (kind is not bytes or writable):
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if numpy is not None and isinstance(buffer, numpy.ndarray):
            flags = buffer.flags
            _check("array", buffer.dtype.hasobject, flags.c_contiguous, writable and not flags.writeable)
        elif torch is not None and isinstance(buffer, torch.Tensor):
            buffer = _tensor_bytes(torch, buffer, lasting)
        else:
            buffer = _checked_view(buffer, writable)
    return _from_buffer(_BYTES, buffer, writable)


def byte_view(buffer: Any, writable: bool) -> memoryview:
    """A flat view of what `pin` accepts."""
    return memoryview(ffi.buffer(pin(buffer, writable)))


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


def _tensor_bytes(torch: Any, tensor: Any, lasting: bool) -> Any:
    if tensor.device.type != "cpu":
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
    size = tensor.numel() * tensor.element_size()
    if size == 0:
        return bytearray()
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    if not address or tensor.storage_offset() * tensor.element_size() + size > storage.nbytes():
        raise ValueError(
            "the tensor has no memory of its own; its storage is freed, or it wraps another tensor"
        )
    if lasting:
        torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
    return ffi.buffer(ffi.gc(ffi.cast("uint8_t *", address), lambda _: storage), size)
