"""The statuses of <mrc/group.h> as exceptions."""

from mrc._errors import ConnectError, ConnectionClosed, Error, PeerLost
from mrc._transport import ffi, lib

OK: int = lib.MRC_OK
PENDING: int = lib.MRC_PENDING

_FAILURES: dict[int, type[Exception]] = {
    lib.MRC_E_PEER_LOST: PeerLost,
    lib.MRC_E_CLOSED: ConnectionClosed,
    lib.MRC_E_CONNECT: ConnectError,
    lib.MRC_E_TIMEOUT: TimeoutError,
}
_EXCEPTIONS = _FAILURES | {lib.MRC_E_INVALID: ValueError, lib.MRC_E_MEMORY: MemoryError}


def failure(status: int) -> Exception:
    """The exception for this thread's latest call, which has failed."""
    text = ffi.string(lib.mrc_group_last_error()).decode(errors="backslashreplace")
    return OSError(ffi.errno, text) if status == lib.MRC_E_SYSTEM else _EXCEPTIONS.get(status, Error)(text)


def check(status: int) -> int:
    if status < OK:
        raise failure(status)
    return status


def status_of(error: Exception) -> int:
    """What the other ranks are to raise."""
    return next((status for status, kind in _FAILURES.items() if isinstance(error, kind)), lib.MRC_E_FAILED)


def encode(text: object) -> bytes:
    return str(text).replace("\0", "\\x00").encode(errors="backslashreplace")
