"""A completion queue, for an event loop."""

from typing import Any

from mrc._transport.handle import EndpointHandle
from mrc._transport.native import OK, PENDING, check, failure, ffi, lib, owning
from mrc._transport.transfer import Transfer

_BATCH = 256
_RESULT_SIZE = ffi.sizeof("struct mrc_result")
_poll, _watch = lib.mrc_cq_poll, lib.mrc_cq_watch


class CompletionQueue:
    """It names a transfer by its `id`."""

    def __init__(self, endpoint: EndpointHandle) -> None:
        made = ffi.new("mrc_cq **")
        check(lib.mrc_cq_create(endpoint.pointer, made))
        self._pointer = owning(made[0], lib.mrc_cq_release)
        self._results = ffi.new("struct mrc_result[]", _BATCH)
        self.descriptor = check(lib.mrc_cq_fd(self._pointer))

    def watch(self, transfer: Transfer[Any]) -> bool:
        """Whether it is pending, and so will be named by `poll`."""
        status = _watch(self._pointer, id(transfer), transfer._result)
        if status < OK and status != transfer._result.status:
            raise failure(status)
        return bool(status == PENDING)

    def poll(self) -> list[int]:
        results = self._results
        count = _poll(self._pointer, results, _BATCH, _RESULT_SIZE, 0)
        return [results[0].user] if count == 1 else [results[index].user for index in range(count)]
