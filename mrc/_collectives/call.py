"""Collectives as the library takes them, and how a plan's own Python code runs them."""

from typing import Any

from mrc._collectives.membership import Membership
from mrc._collectives.native import check
from mrc._transport import ffi, lib

COLLECTIVE = ffi.typeof("struct mrc_collective *")
_SIZE = ffi.sizeof("struct mrc_collective")
_NUMBER = ffi.typeof("uint64_t *")


class Call:
    """What the collectives of one plan have in common. `timeout` holds for each, from when its turn comes."""

    def __init__(self, membership: Membership, description: str, timeout: float | None) -> None:
        self.rank, self.size = membership.rank, membership.size
        self._group = membership.pointer
        self._description = ffi.from_buffer(description.encode() + b"\0")
        self._timeout_ns = 0 if timeout is None else max(int(min(timeout, 1e9) * 1e9), 1)

    def post(self, collective: Any) -> int:
        """Returns its number. The caller keeps its memory until that has finished."""
        collective.description, collective.timeout_ns = self._description, self._timeout_ns
        number = ffi.new(_NUMBER)
        check(lib.mrc_group_post(self._group, collective, _SIZE, number))
        return int(number[0])

    def run(self, collective: Any) -> None:
        """For the communicator's own thread, which nothing interrupts."""
        check(lib.mrc_group_wait(self._group, self.post(collective), lib.MRC_FOREVER))

    def flush(self) -> None:
        """There is nothing to wait for: a plan's `run` returns with its sends finished."""


class Collectives:
    """The `run` of a plan that needs no Python: the library's structs, and all that they point to."""

    def __init__(self, structs: list[Any], memory: list[Any]) -> None:
        self.structs = structs
        self.memory = memory

    def __call__(self, call: Call) -> None:
        for collective in self.structs:
            call.run(collective)
