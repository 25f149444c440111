"""Handles for posted work."""

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mrc._native import OK, PENDING, CData, check, failure, ffi, lib
from mrc._timeouts import SLICE_NS, Timeout, seconds, slices

if TYPE_CHECKING:
    from mrc._link import Link

T_co = TypeVar("T_co", covariant=True)

_wait = lib.mrc_wait
_RECEIVE: int = lib.MRC_OP_RECEIVE
_UNCOLLECTED = object()
_SHARD_SLICE_NS = 1_000_000


def wait_for(link: "Link", op: CData, timeout: Timeout) -> None:
    """Returns when `op` has finished, well or not."""
    duration = math.inf if timeout is None else seconds(timeout)
    status = _wait(link.handle, op, SLICE_NS if duration >= 0.05 else int(duration * 1e9))
    if status == PENDING and duration > 0.05:
        for wait_ns in slices(duration - 0.05):
            if (status := _wait(link.handle, op, wait_ns)) != PENDING:
                break
    if status == PENDING:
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


class Receive(Transfer[T_co]):
    __slots__ = ("_abandoned", "_lock", "_result", "_target")

    def __init__(self, link: "Link", op: CData, target: CData) -> None:
        self._link = link
        self._op = op
        self._result: Any = _UNCOLLECTED
        self._target = target  # until the result is taken, cancelling may read the message back from it
        self._abandoned = False
        self._lock = threading.Lock()

    def wait(self, timeout: Timeout = None) -> T_co:
        op, link = self._op, self._link
        try:
            if op.status == PENDING:
                wait_for(link, op, timeout)
        except BaseException:
            # A traceback that kept this alive would let it take the message from the caller's next receive.
            self._abandoned = True
            del self
            raise
        with self._lock:
            if self._result is _UNCOLLECTED:
                if op.status:
                    self._release()
                    raise link.error_of(op)
                self._result = ffi.buffer(op.data, op.size)[:] if op.kind == _RECEIVE else op.size
                self._release()
        return self._result  # type: ignore[no-any-return]

    def _release(self) -> None:
        op = self._op
        lib.mrc_free_message(op)
        self._link.pins.pop(op, None)
        self._target = None

    def cancel(self) -> bool:
        with self._lock:
            if self._result is not _UNCOLLECTED:
                return False
            check(lib.mrc_cancel(self._link.handle, self._op), "cancel a receive")
            self._release()
            return bool(self._op.status == lib.MRC_E_CANCELLED)

    def __del__(self) -> None:
        # Nobody can take the result now. A message for a buffer still lands, unless its wait was given up.
        if self._result is _UNCOLLECTED and (self._abandoned or self._op.kind == _RECEIVE):
            lib.mrc_cancel(self._link.handle, self._op)
            self.done()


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
