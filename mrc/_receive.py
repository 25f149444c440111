"""The handle of a receive, which can give its message back until the program has taken it."""

import threading
from typing import TYPE_CHECKING, Any

from mrc._native import OK, PENDING, READY, CData, check, failure, ffi, lib
from mrc._operation import T_co, Transfer, wait_for
from mrc._targets import targets
from mrc._timeouts import Timeout

if TYPE_CHECKING:
    from mrc._link import Link

LARGEST_SMALL: int = lib.MRC_MAX_EAGER
_UNCOLLECTED = object()
_claim, _collect = lib.mrc_claim, lib.mrc_collect


class Receive(Transfer[T_co]):
    __slots__ = ("_lock", "_parked", "_result", "_seen", "_target")

    def __init__(self, link: "Link", op: CData, target: CData) -> None:
        self._link = link
        self._op = op
        self._result: Any = _UNCOLLECTED
        self._target = target  # until the result is taken, cancelling may read the message back from it
        self._parked = False  # a wait was given up
        self._seen = False  # `done` has said so
        self._lock = threading.RLock()

    def done(self) -> bool:
        if self._op.status == READY:
            with self._lock:
                if self._advance(_claim) == READY:
                    self._seen = True
                    return True
        return self._op.status != READY and super().done()

    def wait(self, timeout: Timeout = None) -> T_co:
        op, link = self._op, self._link
        try:
            while self._result is _UNCOLLECTED:
                if op.status == PENDING:
                    wait_for(link, op, timeout)
                self._take_result()
        except BaseException:
            # A traceback that kept this alive would let it take the message from the caller's next receive.
            self.park()
            del self
            raise
        return self._result  # type: ignore[no-any-return]

    def poll(self) -> bool:
        """Takes the result if there is one. Afterwards `wait` does not block."""
        self._take_result()
        return self._result is not _UNCOLLECTED

    def park(self) -> bool:
        """A wait has been given up. The work goes on, but the program may turn its buffer to other use.

        False if the program has already learnt the outcome.
        """
        if self._op.status < PENDING or self._seen:
            return False
        self._parked = True
        if self._target is not None:
            lib.mrc_set_mode(self._link.handle, self._op, lib.MRC_RECEIVE_PARKED)
        return True

    def make_way(self, shares: bool) -> bool:
        with self._lock:
            if self._op.status < PENDING:
                return False
            if self._seen:
                self._take_result()
            elif self._parked or shares:
                mode = lib.MRC_RECEIVE_DISPLACED if self._parked else lib.MRC_RECEIVE_SHARED
                if lib.mrc_set_mode(self._link.handle, self._op, mode) == lib.MRC_E_MEMORY:
                    raise failure(lib.MRC_E_MEMORY, "move an earlier receive's message out of the buffer")
                return not self._parked
            return False

    def _advance(self, call: Any) -> int:
        op = self._op
        if self._parked and self._target is not None and op.status == READY:
            targets.clear(self._target, self, stays=len(self._target) > LARGEST_SMALL)
        status: int = call(self._link.handle, op)
        if status < OK and status != op.status:
            raise failure(status, "finish a receive")
        return status

    def _take_result(self) -> None:
        op = self._op
        with self._lock:
            if self._result is not _UNCOLLECTED:
                return
            if self._target is None and op.length > LARGEST_SMALL and self._advance(_claim) == READY:
                # Copied first, so that an interrupt or a lack of memory leaves the message where it was.
                result = ffi.buffer(op.data, op.length)[:]
                _collect(self._link.handle, op)
            elif (status := self._advance(_collect)) == OK:
                result = ffi.buffer(op.data, op.size)[:] if self._target is None else op.size
            elif status == PENDING:  # an earlier receive was cancelled, and this is now due its message
                return
            else:
                self._release()
                raise self._link.error_of(op)
            self._result = result
            self._release()

    def _release(self) -> None:
        op, target = self._op, self._target
        self._link.pins.pop(op, None)
        self._target = None
        if target is None:
            lib.mrc_free_message(op)
        elif len(target) > LARGEST_SMALL:
            targets.remove(target, self)

    def cancel(self) -> bool:
        with self._lock:
            if self._result is not _UNCOLLECTED:
                return False
            check(lib.mrc_cancel(self._link.handle, self._op), "cancel a receive")
            if self._op.status < OK:
                self._release()
            return bool(self._op.status == lib.MRC_E_CANCELLED)

    def __del__(self) -> None:
        """A message for a buffer still lands there, unless the wait for it was given up."""
        if self._result is not _UNCOLLECTED:
            return
        op, handle = self._op, self._link.handle
        if self._target is None or (self._parked and not self._seen):
            lib.mrc_cancel(handle, op)
        if op.status >= PENDING and self._target is not None:
            lib.mrc_set_mode(handle, op, lib.MRC_RECEIVE_DETACHED)
        if op.status <= OK:
            lib.mrc_free_message(op)
            self._link.pins.pop(op, None)
