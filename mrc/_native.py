"""The C extension, and conversions of what every part of it takes and gives."""

import ipaddress
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import mrc._core as _core
from mrc._errors import ConnectionClosed, Error

CData: TypeAlias = Any
IPAddress: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

ffi: Any = _core.ffi
lib: Any = _core.lib

OK: int = lib.MRC_OK
PENDING: int = lib.MRC_PENDING
READY: int = lib.MRC_READY


def owning(pointer: CData, release: Callable[[CData], None]) -> CData:
    """A copy of `pointer` that calls `release` once nothing can use it.

    `ffi.gc` would not do: in a reference cycle it releases before other finalizers have run, and they
    may still use the pointer. The collector does not track a plain pointer, so this one goes last.
    """
    owner = ffi.cast(ffi.typeof(pointer), pointer)
    weakref.finalize(owner, release, pointer).atexit = False
    return owner


def read_address(address: CData) -> IPAddress:
    full = ipaddress.IPv6Address(ffi.buffer(address.bytes)[:])
    return full.ipv4_mapped or full


def write_address(target: CData, address: IPAddress) -> None:
    target.bytes = address.packed if address.version == 6 else bytes(10) + b"\xff\xff" + address.packed


def failure(status: int, action: str) -> Exception:
    """The exception for a status that means the same whatever the call."""
    if status == lib.MRC_E_FORKED:
        return Error(
            f"cannot {action}: the endpoint belongs to the parent process; open a new one after fork"
        )
    if status == lib.MRC_E_MEMORY:
        return MemoryError(f"cannot {action}: out of memory")
    if status == lib.MRC_E_ENDED:
        return ConnectionClosed(f"cannot {action}: the endpoint is closed")
    return Error(f"cannot {action}: status {status}")


def check(status: int, action: str) -> None:
    if status != OK:
        raise failure(status, action)
