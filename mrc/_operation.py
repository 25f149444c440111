"""Handles for posted work."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mrc._native import OK, PENDING, CData, failure, ffi, lib
from mrc._timeouts import SLICE_NS, Timeout, seconds, slices

if TYPE_CHECKING:
    from mrc._link import Link

T_co = TypeVar("T_co", covariant=True)

_wait = lib.mrc_wait
_SHARD_SLICE_NS = 1_000_000


def wait_for(link: "Link", op: CData, timeout: Timeout) -> None:
    """Returns when `op` has finished, well or not."""
    if timeout is None:
        while (status := _wait(link.handle, op, SLICE_NS)) == PENDING:
            pass
    else:
        left = duration = seconds(timeout)
        deadline = time.monotonic() + duration
        # A signal ends the C wait early, so only the clock says when the time is up.
        while (status := _wait(link.handle, op, SLICE_NS if left > 0.05 else int(left * 1e9))) == PENDING:
            if (left := deadline - time.monotonic()) <= 0:
                raise link.not_done(op, duration)
    if status == lib.MRC_E_FORKED:
        raise failure(status, "wait")


class Transfer(Generic[T_co]):
    """Work under way. It carries on, and keeps its buffers alive, even if this handle is dropped."""

    __slots__ = ("__weakref__", "_link", "_op")

    def __init__(self, link: "Link", op: CData) -> None:
        self._link = link
        self._op = op

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        if self._op.status == PENDING:
            return False
        self._link.pins.pop(self._op, None)
        return True

    def wait(self, timeout: Timeout = None) -> T_co:
        """The result. A TimeoutError ends the wait, not the work."""
        op, link = self._op, self._link
        if op.status == PENDING:
            wait_for(link, op, timeout)
        link.pins.pop(op, None)
        if op.status:
            raise link.error_of(op)
        return None  # type: ignore[return-value]

    def cancel(self) -> bool:
        """Withdraws a receive whose result has not been taken; its message stays for the next. Other work
        cannot be recalled, so for that this returns False."""
        return False

    def __repr__(self) -> str:
        state = "pending" if self._op.status == PENDING else "failed" if self._op.status else "done"
        return f"<mrc.Transfer: {self._link.describe(self._op)} {self._link.peer}, {state}>"


def wait_any(transfers: Sequence[Transfer[Any]], timeout: Timeout = None) -> None:
    """Returns when one of the transfers, which share an endpoint, is done."""
    link = transfers[0]._link
    ops = ffi.new("struct mrc_op *[]", [transfer._op for transfer in transfers])
    duration = seconds(timeout)
    # A wait is woken only by its own engine thread's work.
    for wait_ns in slices(duration, SLICE_NS if link.engine.threads == 1 else _SHARD_SLICE_NS):
        status = lib.mrc_wait_any(link.handle, ops, len(ops), wait_ns)
        if status == OK:
            return
        if status != PENDING:
            raise failure(status, "wait")
    raise TimeoutError(f"none of {len(transfers)} transfers is done after {duration:g} s")
