"""A completion queue, for an event loop."""

from typing import Any

from mrc._transport._calls import poll_queue
from mrc._transport.handle import EndpointHandle
from mrc._transport.native import address_of, check, ffi, lib, owning
from mrc._transport.transfer import Transfer


class CompletionQueue:
    """It names a transfer by its `id`."""

    def __init__(self, endpoint: EndpointHandle) -> None:
        made = ffi.new("mrc_cq **")
        check(lib.mrc_cq_create(endpoint.pointer, made))
        self._pointer = owning(made[0], lib.mrc_cq_release)
        self._address = address_of(self._pointer)
        self.descriptor = check(lib.mrc_cq_fd(self._pointer))

    def watch(self, transfer: Transfer[Any]) -> bool:
        """Whether it is pending, and so will be named by `poll`."""
        return transfer._watch(self._address)

    def poll(self) -> list[int]:
        return poll_queue(self._address)
