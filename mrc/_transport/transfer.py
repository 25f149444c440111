"""Handles for posted work."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mrc._transport._calls import Handle, introduce
from mrc._transport.native import NULL, OK, PENDING, READY, CData, check, failure, ffi, lib
from mrc._transport.timeouts import Timeout, seconds

if TYPE_CHECKING:
    from mrc._transport.connection import Connection

T_co = TypeVar("T_co", covariant=True)

RESULT = ffi.typeof("struct mrc_result *")


class Transfer(Handle, Generic[T_co]):
    """Work under way. It carries on, and keeps its buffers alive, even if this handle is dropped."""

    __slots__ = ("__weakref__",)

    if TYPE_CHECKING:
        _connection: Connection

        def wait(self, timeout: Timeout = None) -> T_co: ...

    @property
    def _result(self) -> CData:
        """Valid only while this handle lives."""
        return ffi.cast(RESULT, self._address)

    # `Handle` calls the next four.
    _seconds = staticmethod(seconds)
    _refusal = staticmethod(failure)

    def _failure(self) -> Exception:
        return self._connection._failure(self._result)

    def _not_done(self, duration: float) -> TimeoutError:
        return TimeoutError(f"{self._connection._describe(self._result)} is not done after {duration:g} s")

    def cancel(self) -> bool:
        """Ends a receive whose result has not been taken; its message stays for the next. Other work goes on,
        and this returns False; see `withdraw`."""
        return False

    def withdraw(self) -> bool:
        """Takes the buffer back at once. Returns whether that has stopped the work, which then fails.

        The peer never gets a stopped message or notification, though any part of a write may land. Work that
        has all left goes on from a copy. For a receive this is `cancel`.
        """
        status = self._call(lib.mrc_withdraw)
        self._unpin()
        return bool(status == lib.MRC_E_CANCELLED)

    @property
    def tag(self) -> int:
        """Of a send or receive. One of `mrc.ANY_TAG` has it once it is done."""
        return int(self._result.tag)

    def _call(self, call: Callable[..., int], *arguments: int) -> int:
        status = call(self._result, *arguments)
        if status < OK and status != self._status:
            raise failure(status)
        return status

    def _passed_over(self) -> None:
        """A wait for this among others has ended."""

    def __repr__(self) -> str:
        status = self._status
        state = "pending" if status == PENDING else "failed" if status < OK else "done"
        return f"<mrc.Transfer: {self._connection._describe(self._result)}, {state}>"


introduce("transfer", Transfer)


class Query(Transfer[T_co]):
    """An operation that moves no data, and has one waiter. Dropping it gives back what it had taken."""

    __slots__ = ("_answer",)

    def __init__(self, connection: "Connection", answer: Callable[[CData], T_co]) -> None:
        self._answer = answer

    def post(self, verb: Callable[..., int], *arguments: object) -> "Query[T_co]":
        result = self._result
        try:
            self._hold(arguments)
            check(verb(*arguments, NULL, 0, result))
        finally:
            if not result.verb:
                result.status = lib.MRC_E_CANCELLED
        return self

    def wait(self, timeout: Timeout = None) -> T_co:
        self._block(timeout)
        if self._status == READY:
            lib.mrc_collect(self._result)
        super().wait()
        return self._answer(self._result)

    def wait_or_withdraw(self, timeout: Timeout) -> T_co:
        try:
            return self.wait(timeout)
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> bool:
        if self._status > OK:
            lib.mrc_cancel(self._result)
        if self._status <= OK:
            self._let_go()
        return bool(self._status == lib.MRC_E_CANCELLED)

    def abort(self) -> None:
        self._connection.abort()

    def __del__(self) -> None:
        self.cancel()


def is_pending(transfer: Transfer[Any]) -> bool:
    """Unlike `done`, this takes nothing."""
    return transfer._status == PENDING


def not_done(transfer: Transfer[Any], duration: float) -> TimeoutError:
    return transfer._not_done(duration)
