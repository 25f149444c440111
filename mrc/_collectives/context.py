"""The library's threads for the groups of one endpoint."""

import os
import threading
from typing import Any

from mrc import Endpoint
from mrc._collectives import records
from mrc._collectives.contact import Contact
from mrc._collectives.native import OK, check
from mrc._errors import ConnectionClosed, Error
from mrc._transport import ffi, handle_of, lib
from mrc._util.exit import at_exit, cancel_at_exit


class Context:
    """It accepts all of the endpoint's connections. Close it before the endpoint."""

    def __init__(self, endpoint: Endpoint) -> None:
        made = ffi.new("mrc_group_context **")
        check(lib.mrc_group_context_create(handle_of(endpoint).pointer, made))
        self.endpoint = endpoint
        self.lock = threading.Lock()  # keeps the pointer valid
        self._pointer = made[0]
        self._pid = os.getpid()
        at_exit(self.close)

    @property
    def pointer(self) -> Any:
        if self._pointer is None:
            raise ConnectionClosed("the group is closed")
        return self._pointer

    def accept(self, timeout: float, **types: Any) -> Contact | None:
        """The next guest whose greeting has fields of these types. Any other is dropped."""
        made, size = ffi.new("mrc_connection **"), ffi.new("size_t *")
        greeting = ffi.new("char[]", lib.MRC_MAX_GREETING)
        while True:
            with self.lock:
                if (
                    check(
                        lib.mrc_group_context_accept(self.pointer, int(timeout * 1e9), made, greeting, size)
                    )
                    != OK
                ):
                    return None
                guest = Contact(self.endpoint, made[0])
            try:
                guest.greeting = records.decode(ffi.buffer(greeting, size[0])[:], **types)
                return guest
            except Error:
                guest.connection.abort()
                timeout = 0

    def close(self, _: object = None) -> None:
        if os.getpid() == self._pid:
            with self.lock:
                pointer, self._pointer = self._pointer, None
                lib.mrc_group_context_release(pointer or ffi.NULL)
            cancel_at_exit(self.close)
