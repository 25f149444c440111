"""Connections that are no group's: those of processes that are meeting to make one."""

from typing import Any

from mrc import Endpoint
from mrc._collectives.native import encode
from mrc._errors import ConnectError
from mrc._transport import connection_of, ffi, handle_of, lib


class Contact:
    """`greeting` is the record that a process which dialled this one sent first."""

    def __init__(self, endpoint: Endpoint, pointer: Any) -> None:
        self.connection = connection_of(endpoint, pointer)
        self.greeting: dict[str, Any] = {}
        self._pointer = pointer

    @classmethod
    def dial(cls, endpoint: Endpoint, address: str, timeout: float) -> "Contact":
        """Returns at once, and messages may be posted at once. `address` is all numbers."""
        made = ffi.new("mrc_connection **")
        arguments = encode(address), int(min(timeout, 1e9) * 1e9), made, ffi.NULL, 0, ffi.NULL
        if lib.mrc_connect(handle_of(endpoint).pointer, *arguments) != lib.MRC_OK:
            raise ConnectError(ffi.string(lib.mrc_last_error()).decode(errors="backslashreplace"))
        return cls(endpoint, made[0])

    def info(self) -> Any:
        info = ffi.new("struct mrc_connection_info *")
        lib.mrc_connection_get_info(self._pointer, info, ffi.sizeof(info[0]))
        return info

    def has_ended(self) -> bool:
        return bool(self.info().close_reason)
