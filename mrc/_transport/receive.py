"""The handle of a receive, which can give its message back until the program has taken it."""

import enum
import threading
from typing import TYPE_CHECKING, Any, Final

from mrc._transport._calls import Pin
from mrc._transport.native import OK, PENDING, READY, lib
from mrc._transport.targets import targets
from mrc._transport.timeouts import Timeout
from mrc._transport.transfer import T_co, Transfer

if TYPE_CHECKING:
    from mrc._transport.connection import Connection

_LARGEST_SMALL: int = lib.MRC_MAX_EAGER
_UNCOLLECTED = object()


class AnyTag(enum.Enum):
    ANY_TAG = enum.auto()

    def __repr__(self) -> str:
        return "mrc.ANY_TAG"


ANY_TAG: Final = AnyTag.ANY_TAG


class Receive(Transfer[T_co]):
    __slots__ = ("_displaced", "_large", "_lock", "_parked", "_seen", "_target", "_value")

    def __init__(self, connection: "Connection", target: list[Pin] | None, nbytes: int) -> None:
        self._value: Any = _UNCOLLECTED
        self._target = target  # until the value is taken, cancelling may read the message back from it
        self._large = nbytes > _LARGEST_SMALL
        self._parked = False  # a wait was given up
        self._seen = False  # `done` has said so
        self._lock = threading.RLock()
        # Whether its message stays out of the buffer until it is asked for, as that has another use.
        self._displaced = False
        if target is not None and (targets.starts or self._large):
            self._displaced = not self._occupy(target, insist=False)

    def _occupy(self, target: list[Pin], *, insist: bool) -> bool:
        cleared = not targets.starts or targets.clear(target, self, insist=insist)
        if cleared and self._large:
            targets.add(target, self)
        return cleared

    def done(self) -> bool:
        if self._status == READY:
            with self._lock:
                self._reoccupy()
                if self._call(lib.mrc_claim) == READY:
                    self._seen = True
                    return True
        return self._status != READY and super().done()

    def wait(self, timeout: Timeout = None) -> T_co:
        try:
            while self._value is _UNCOLLECTED:
                self._block(timeout)
                self._take_value()
        except BaseException:
            # A traceback that kept this alive would let it take the message from the caller's next receive.
            self.park()
            del self
            raise
        return self._value  # type: ignore[no-any-return]

    def poll(self) -> bool:
        """Takes the value if there is one. Afterwards `wait` does not block."""
        if self._status != PENDING:
            self._take_value()
        return self._value is not _UNCOLLECTED

    def park(self) -> bool:
        """A wait has been given up. The work goes on, but the program may turn its buffer to other use.

        False if the program has already learnt the outcome.
        """
        if self._status < PENDING or self._seen:
            return False
        self._parked = True
        if self._target is not None:
            lib.mrc_set_receive_mode(self._result, lib.MRC_RECEIVE_PARKED)
        return True

    def make_way(self, insist: bool) -> bool:
        with self._lock:
            if self._status < PENDING:
                return True
            if self._seen:
                self._take_value()
            elif self._parked or insist:
                self._call(lib.mrc_set_receive_mode, lib.MRC_RECEIVE_DISPLACED)
                self._displaced = True
            return self._seen or self._displaced

    def _passed_over(self) -> None:
        if not self._parked:
            self.park()

    def _reoccupy(self) -> None:
        if (self._parked or self._displaced) and self._target is not None and self._status == READY:
            self._displaced = not self._occupy(self._target, insist=True)

    def _take_value(self) -> None:
        """There may turn out to be none: an earlier receive was cancelled, and this is due its message."""
        with self._lock:
            if self._value is not _UNCOLLECTED:
                return
            if self._target is None:
                self._take_message()
            else:
                self._reoccupy()
                self._take_message()
                if self._status <= OK:
                    self._release()
            if self._status < OK:
                self._let_go()
                raise self._failure()

    def _release(self) -> None:
        target, self._target = self._target, None
        self._let_go()
        if target is not None and self._large:
            targets.remove(target, self)

    def cancel(self) -> bool:
        with self._lock:
            if self._value is not _UNCOLLECTED:
                return False
            status = self._call(lib.mrc_cancel)
            if status < OK:
                self._release()
            return bool(status == lib.MRC_E_CANCELLED)

    def withdraw(self) -> bool:
        return self.cancel()

    def __del__(self) -> None:
        """A message for a buffer still lands there, unless the wait for it was given up."""
        if self._status <= OK or not self._result.verb:
            return
        if self._target is None or (self._parked and not self._seen):
            lib.mrc_cancel(self._result)
        else:
            lib.mrc_set_receive_mode(self._result, lib.MRC_RECEIVE_DETACHED)
