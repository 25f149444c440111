"""Waiting for the first of several transfers."""

import asyncio
import math
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from mrc._transport import Timeout, list_transfers, none_done, seconds
from mrc.aio._transfer import Transfer

TransferT = TypeVar("TransferT", bound=Transfer[Any])


async def _until_one_wakes(transfers: list[TransferT], duration: float) -> None:
    watched: list[tuple[TransferT, asyncio.Future[None]]] = []
    unwanted = False
    try:
        for transfer in transfers:
            if (future := transfer._watch()) is None:
                return
            watched.append((transfer, future))
        await asyncio.wait(
            [future for _, future in watched],
            timeout=None if duration == math.inf else duration,
            return_when=asyncio.FIRST_COMPLETED,
        )
    except BaseException:
        unwanted = True
        raise
    finally:
        while watched:
            transfer, future = watched.pop()
            if not transfer._woken(future) and unwanted:
                transfer._given_up()
        del transfer  # a traceback must not keep a receive in the way of the caller's next one


async def wait_any(transfers: Iterable[TransferT], timeout: Timeout = None) -> TransferT:
    """As `mrc.wait_any`. Unlike `asyncio.wait` it takes no result, so the others can still be cancelled."""
    duration = seconds(timeout)
    transfers = list_transfers(transfers, Transfer, "mrc.aio.Transfer")
    deadline, waited = time.monotonic() + duration, False
    try:
        while (first := next((each for each in transfers if each.done()), None)) is None:
            if (left := deadline - time.monotonic()) <= 0 and waited:
                raise none_done(len(transfers), duration)
            await _until_one_wakes(transfers, left)
            waited = True
        return first
    finally:
        while transfers:
            transfers.pop()._timed_out()
