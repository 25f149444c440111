"""Handles for posted work."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mrc._transport.native import NULL, OK, PENDING, READY, CData, check, failure, ffi, lib
from mrc._transport.timeouts import SLICE_NS, Timeout, seconds, slices

if TYPE_CHECKING:
    from mrc._transport.connection import Connection

T_co = TypeVar("T_co", covariant=True)

RESULT = ffi.typeof("struct mrc_result *")
_wait = lib.mrc_wait


def wait_for(connection: "Connection", result: CData, timeout: Timeout) -> None:
    """Returns when the operation is no longer pending."""
    if timeout is None:
        while (status := _wait(result, SLICE_NS)) == PENDING:
            pass
    else:
        left = duration = seconds(timeout)
        deadline = time.monotonic() + duration
        # A signal ends the C wait early, so only the clock says when the time is up.
        while (status := _wait(result, SLICE_NS if left > 0.05 else int(left * 1e9))) == PENDING:
            if (left := deadline - time.monotonic()) <= 0:
                raise connection._not_done(result, duration)
    if status < OK and status != result.status:
        raise failure(status)


class Transfer(Generic[T_co]):
    """Work under way. It carries on, and keeps its buffers alive, even if this handle is dropped."""

    __slots__ = ("__weakref__", "_connection", "_result")

    def __init__(self, connection: "Connection", result: CData) -> None:
        self._connection = connection
        self._result = result

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        if self._result.status == PENDING:
            return False
        self._connection._pins.pop(self._result, None)
        return True

    def wait(self, timeout: Timeout = None) -> T_co:
        """The result. A TimeoutError ends the wait, not the work."""
        result, connection = self._result, self._connection
        if result.status == PENDING:
            wait_for(connection, result, timeout)
        connection._pins.pop(result, None)
        if result.status:
            raise connection._failure(result)
        return None  # type: ignore[return-value]

    def cancel(self) -> bool:
        """Withdraws a receive whose result has not been taken; its message stays for the next. Other work
        cannot be recalled, so for that this returns False."""
        return False

    def __repr__(self) -> str:
        status = self._result.status
        state = "pending" if status == PENDING else "failed" if status < OK else "done"
        return f"<mrc.Transfer: {self._connection._describe(self._result)}, {state}>"


class Query(Transfer[T_co]):
    """An operation that moves no data, and has one waiter. Dropping it gives back what it had taken."""

    __slots__ = ("_answer",)

    def __init__(self, connection: "Connection", answer: Callable[[CData], T_co]) -> None:
        super().__init__(connection, ffi.new(RESULT))
        self._answer = answer

    def post(self, verb: Callable[..., int], *arguments: object) -> "Query[T_co]":
        result, pins = self._result, self._connection._pins
        result.status = PENDING
        pins[result] = arguments
        try:
            check(verb(*arguments, NULL, 0, result))
        finally:
            if not result.verb:
                result.status = lib.MRC_E_CANCELLED
                pins.pop(result, None)
        return self

    def wait(self, timeout: Timeout = None) -> T_co:
        result = self._result
        if result.status == PENDING:
            wait_for(self._connection, result, timeout)
        if result.status == READY:
            lib.mrc_collect(result)
        super().wait()
        return self._answer(result)

    def wait_or_withdraw(self, timeout: Timeout) -> T_co:
        try:
            return self.wait(timeout)
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> bool:
        if self._result.status > OK:
            lib.mrc_cancel(self._result)
        if self._result.status <= OK:
            self._connection._pins.pop(self._result, None)
        return bool(self._result.status == lib.MRC_E_CANCELLED)

    def abort(self) -> None:
        self._connection.abort()

    def __del__(self) -> None:
        self.cancel()


def is_pending(transfer: Transfer[Any]) -> bool:
    """Unlike `done`, this takes nothing."""
    return bool(transfer._result.status == PENDING)


def not_done(transfer: Transfer[Any], duration: float) -> TimeoutError:
    return transfer._connection._not_done(transfer._result, duration)


def wait_any(transfers: Sequence[Transfer[Any]], timeout: Timeout = None) -> None:
    """Returns when one of the transfers, which share an endpoint, is done."""
    results = ffi.new("struct mrc_result *[]", [transfer._result for transfer in transfers])
    duration = seconds(timeout)
    for wait_ns in slices(duration):
        if check(lib.mrc_wait_any(results, len(results), wait_ns)) == OK:
            return
    raise TimeoutError(f"none of {len(transfers)} transfers is done after {duration:g} s")
