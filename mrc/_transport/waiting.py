"""Waiting for the first of several transfers."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from mrc._transport.native import OK, CData, check, ffi, lib
from mrc._transport.timeouts import SLICE_NS, Timeout, seconds, slices
from mrc._transport.transfer import Transfer

T = TypeVar("T")
TransferT = TypeVar("TransferT", bound=Transfer[Any])

_TURN_NS = 1_000_000  # a wait is woken only by its own endpoint


def _results(transfers: Iterable[Transfer[Any]]) -> CData:
    return ffi.new("struct mrc_result *[]", [transfer._result for transfer in transfers])


def none_done(count: int, duration: float) -> TimeoutError:
    return TimeoutError(f"none of {count} transfers is done after {duration:g} s")


def list_transfers(transfers: Iterable[T], kind: type, name: str) -> list[T]:
    listed = list(dict.fromkeys(transfers))
    if not listed:
        raise ValueError("there are no transfers to wait for")
    for transfer in listed:
        if not isinstance(transfer, kind):
            raise TypeError(f"expected {name}s, not {type(transfer).__module__}.{type(transfer).__name__}")
    return listed


def wait_any(transfers: Sequence[Transfer[Any]], timeout: Timeout = None) -> None:
    """Returns when one of the transfers, which share an endpoint, is not pending. It changes none of them."""
    results, duration = _results(transfers), seconds(timeout)
    for wait_ns in slices(duration):
        if check(lib.mrc_wait_any(results, len(results), wait_ns)) == OK:
            return
    raise none_done(len(transfers), duration)


def _first_done(transfers: list[TransferT]) -> TransferT | None:
    return next((transfer for transfer in transfers if transfer.done()), None)


def _by_endpoint(transfers: list[TransferT]) -> list[CData]:
    groups: dict[object, list[TransferT]] = {}
    for transfer in transfers:
        groups.setdefault(transfer._connection._endpoint, []).append(transfer)
    return list(map(_results, groups.values()))


def _await_first(transfers: list[TransferT], duration: float) -> TransferT | None:
    groups = _by_endpoint(transfers)
    turns = itertools.cycle(groups)
    for wait_ns in slices(duration, SLICE_NS if len(groups) == 1 else _TURN_NS):
        results = next(turns)
        check(lib.mrc_wait_any(results, len(results), wait_ns))
        if first := _first_done(transfers):
            return first
    return None


def first_done(transfers: Iterable[TransferT], timeout: Timeout = None) -> TransferT:
    """Waits until any of the transfers is done, and returns the first that is. Its `wait` has the result.

    The others go on, as after a wait that timed out.
    """
    duration, first = seconds(timeout), None
    transfers = list_transfers(transfers, Transfer, "mrc.Transfer")
    count = len(transfers)
    try:
        first = _first_done(transfers) or _await_first(transfers, duration)
    finally:
        while transfers:  # emptied, or a traceback would keep a dropped receive in the way of the next
            transfers.pop()._passed_over()
    if first is None:
        raise none_done(count, duration)
    return first
