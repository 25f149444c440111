"""The handle of a receive, which can give its message back until the program has taken it."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mrc._transport.native import OK, PENDING, READY, CData, failure, ffi, lib
from mrc._transport.targets import targets
from mrc._transport.timeouts import Timeout
from mrc._transport.transfer import T_co, Transfer, wait_for

if TYPE_CHECKING:
    from mrc._transport.connection import Connection

_LARGEST_SMALL: int = lib.MRC_MAX_EAGER
_UNCOLLECTED = object()
_claim, _collect = lib.mrc_claim, lib.mrc_collect


class Receive(Transfer[T_co]):
    __slots__ = ("_displaced", "_lock", "_parked", "_seen", "_target", "_value")

    def __init__(self, connection: "Connection", result: CData, target: CData) -> None:
        self._connection = connection
        self._result = result
        self._value: Any = _UNCOLLECTED
        self._target = target  # until the value is taken, cancelling may read the message back from it
        self._parked = False  # a wait was given up
        self._seen = False  # `done` has said so
        self._lock = threading.RLock()
        # Whether its message stays out of the buffer until it is asked for, as that has another use.
        self._displaced = False
        if target is not None and (targets.starts or len(target) > _LARGEST_SMALL):
            self._displaced = not self._occupy(insist=False)

    def _occupy(self, *, insist: bool) -> bool:
        cleared = not targets.starts or targets.clear(self._target, self, insist=insist)
        if cleared and len(self._target) > _LARGEST_SMALL:
            targets.add(self._target, self)
        return cleared

    def done(self) -> bool:
        if self._result.status == READY:
            with self._lock:
                if self._advance(_claim) == READY:
                    self._seen = True
                    return True
        return self._result.status != READY and super().done()

    def wait(self, timeout: Timeout = None) -> T_co:
        result, connection = self._result, self._connection
        try:
            while self._value is _UNCOLLECTED:
                if result.status == PENDING:
                    wait_for(connection, result, timeout)
                self._take_value()
        except BaseException:
            # A traceback that kept this alive would let it take the message from the caller's next receive.
            self.park()
            del self
            raise
        return self._value  # type: ignore[no-any-return]

    def poll(self) -> bool:
        """Takes the value if there is one. Afterwards `wait` does not block."""
        if self._result.status != PENDING:
            self._take_value()
        return self._value is not _UNCOLLECTED

    def park(self) -> bool:
        """A wait has been given up. The work goes on, but the program may turn its buffer to other use.

        False if the program has already learnt the outcome.
        """
        if self._result.status < PENDING or self._seen:
            return False
        self._parked = True
        if self._target is not None:
            lib.mrc_set_receive_mode(self._result, lib.MRC_RECEIVE_PARKED)
        return True

    def make_way(self, insist: bool) -> bool:
        with self._lock:
            if self._result.status < PENDING:
                return True
            if self._seen:
                self._take_value()
            elif self._parked or insist:
                self._call(lib.mrc_set_receive_mode, lib.MRC_RECEIVE_DISPLACED)
                self._displaced = True
            return self._seen or self._displaced

    def _call(self, call: Callable[..., int], *arguments: int) -> int:
        status = call(self._result, *arguments)
        if status < OK and status != self._result.status:
            raise failure(status)
        return status

    def _advance(self, call: Callable[..., int]) -> int:
        if (self._parked or self._displaced) and self._target is not None and self._result.status == READY:
            self._displaced = not self._occupy(insist=True)
        return self._call(call)

    def _take_value(self) -> None:
        result = self._result
        with self._lock:
            if self._value is not _UNCOLLECTED:
                return
            if self._target is None and result.size > _LARGEST_SMALL and self._advance(_claim) == READY:
                # Copied first, so that an interrupt or a lack of memory leaves the message where it was.
                value = ffi.buffer(result.data, result.size)[:]
                _collect(result)
            elif (status := self._advance(_collect)) == OK:
                value = ffi.buffer(result.data, result.size)[:] if self._target is None else result.size
            elif status >= PENDING:  # an earlier receive was cancelled, and this is now due its message
                return
            else:
                self._release()
                raise self._connection._failure(result)
            self._value = value
            self._release()

    def _release(self) -> None:
        result, target = self._result, self._target
        self._connection._pins.pop(result, None)
        self._target = None
        if target is None:
            self._free_message()
        elif len(target) > _LARGEST_SMALL:
            targets.remove(target, self)

    def _free_message(self) -> None:
        result = self._result
        data, result.data = result.data, ffi.NULL
        if data:
            lib.mrc_free(data)

    def cancel(self) -> bool:
        with self._lock:
            if self._value is not _UNCOLLECTED:
                return False
            status = self._call(lib.mrc_cancel)
            if status < OK:
                self._release()
            return bool(status == lib.MRC_E_CANCELLED)

    def __del__(self) -> None:
        """A message for a buffer still lands there, unless the wait for it was given up."""
        result = self._result
        if self._value is not _UNCOLLECTED or not result.verb:
            return
        if self._target is None or (self._parked and not self._seen):
            lib.mrc_cancel(result)
        else:
            lib.mrc_set_receive_mode(result, lib.MRC_RECEIVE_DETACHED)
        if result.status <= OK:
            self._free_message()
            self._connection._pins.pop(result, None)
