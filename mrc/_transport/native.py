"""The binding of the C library, and conversions of what every part of it takes and gives."""

import ipaddress
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import mrc._transport._core as _core
from mrc._errors import ConnectError, ConnectionClosed, Error, PeerLost, RemoteAccessError

CData: TypeAlias = Any
IPAddress: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

ffi: Any = _core.ffi
lib: Any = _core.lib

NULL: CData = ffi.NULL
OK: int = lib.MRC_OK
PENDING: int = lib.MRC_PENDING
READY: int = lib.MRC_READY

_EXCEPTIONS: dict[int, type[Exception]] = {
    lib.MRC_E_CLOSED: ConnectionClosed,
    lib.MRC_E_MEMORY: MemoryError,
    lib.MRC_E_ACCESS: RemoteAccessError,
    lib.MRC_E_EXISTS: ValueError,
    lib.MRC_E_INVALID: ValueError,
    lib.MRC_E_RANGE: ValueError,
    lib.MRC_E_CONNECT: ConnectError,
    lib.MRC_E_PEER_LOST: PeerLost,
}


def owning(pointer: CData, release: Callable[[CData], object]) -> CData:
    """A copy of `pointer` that calls `release` once nothing can use it.

    `ffi.gc` would not do: in a reference cycle it releases before other finalizers have run, and they
    may still use the pointer. The collector does not track a plain pointer, so this one goes last.
    """
    owner = ffi.cast(ffi.typeof(pointer), pointer)
    weakref.finalize(owner, release, pointer).atexit = False
    return owner


def address_of(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def read_address(address: CData) -> IPAddress:
    full = ipaddress.IPv6Address(ffi.buffer(address.bytes)[:])
    return full.ipv4_mapped or full


def encode(text: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character")
    return os.fsencode(text)


def decode(text: CData) -> str:
    return os.fsdecode(ffi.string(text))


def last_error() -> str:
    return str(ffi.string(lib.mrc_last_error()).decode(errors="backslashreplace"))


def failure(status: int) -> Exception:
    """The exception for this thread's latest call, which has failed."""
    if status == lib.MRC_E_SYSTEM:
        return OSError(ffi.errno, last_error())
    return _EXCEPTIONS.get(status, Error)(last_error())


def check(status: int) -> int:
    if status < OK:
        raise failure(status)
    return status


def filled(call: Callable[..., int], pointer: CData, kind: str, *more: object) -> CData:
    """The size-versioned struct that `call` gives. Its arrays and structs are valid only while it is held."""
    record = ffi.new(f"struct {kind} *")
    check(call(pointer, record, ffi.sizeof(record[0]), *more))
    return record


def array_of(kind: str, capacity: int) -> tuple[CData, CData]:
    """An `mrc_array`, and the items that it points to."""
    items = ffi.new(f"struct {kind}[]", capacity)
    return ffi.new("struct mrc_array *", [items, ffi.sizeof(f"struct {kind}"), capacity]), items
