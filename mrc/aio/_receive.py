"""The awaitable handle of a receive.

A cancelled task keeps its coroutine alive, so a receive cannot count on being dropped once nobody wants it.
After its task is cancelled it keeps its place and its data, but only until a later receive of its tag is
posted or awaited. It then gives its message to that one, and is posted anew if it is awaited again.
"""

import asyncio
import itertools
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar, cast

from mrc import _transport
from mrc._transport import ANY_TAG, AnyTag
from mrc.aio._reactor import Reactor
from mrc.aio._transfer import T_co, Transfer

T = TypeVar("T")
Tag: TypeAlias = int | AnyTag

_serials = itertools.count()


def _rivals(by_tag: Mapping[Tag, T], tag: Tag) -> list[T]:
    """What is filed under the tags that can take the same messages."""
    if tag is ANY_TAG:
        return list(by_tag.values())
    return [found for each in (tag, ANY_TAG) if (found := by_tag.get(each)) is not None]


class Receives:
    """One connection's receives that are awaited, and those whose task was cancelled, by tag."""

    def __init__(self, connection: _transport.Connection) -> None:
        self.connection = connection
        self.awaited: dict[Tag, dict[asyncio.Future[None], int]] = {}
        # Each set lasts as long as one of its members holds it.
        self.unwanted = weakref.WeakValueDictionary[Tag, weakref.WeakSet[Receive[Any]]]()
        self.has_unwanted = False  # quicker to ask than the dictionary


class Receive(Transfer[T_co]):
    __slots__ = ("_among", "_into", "_receives", "_serial", "_tag", "_withdrawn")
    _transfer: _transport.Receive[T_co]

    def __init__(self, reactor: Reactor, receives: Receives, into: object, tag: Tag) -> None:
        self._reactor = reactor
        self._receives = receives
        self._steps = None
        self._into = tuple(into) if isinstance(into, list) else into  # it may be posted again
        self._tag = tag
        self._among: weakref.WeakSet[Receive[Any]] | None = None
        self._post()

    def _post(self) -> None:
        self._serial = next(_serials)
        self._transfer = cast(
            "_transport.Receive[T_co]", self._receives.connection.recv(self._into, self._tag)
        )
        self._withdrawn = False
        if self._receives.has_unwanted:
            self._displace_earlier()

    def _displace_earlier(self) -> None:
        unwanted = self._receives.unwanted
        earlier = [
            other for among in _rivals(unwanted, self._tag) for other in among if other._serial < self._serial
        ]
        for other in sorted(earlier, key=lambda other: -other._serial):
            other._withdraw()
        self._receives.has_unwanted = bool(unwanted)

    def _withdraw(self) -> None:
        self._wanted()
        self._withdrawn = self._transfer.park() and self._transfer.cancel()

    def _wanted(self) -> None:
        if self._among is not None:
            self._among.discard(self)
            self._among = None

    def _resume(self) -> None:
        self._wanted()
        if self._withdrawn:
            self._post()
        elif self._receives.has_unwanted:
            self._displace_earlier()

    def _sleep(self) -> asyncio.Future[None] | None:
        if self._withdrawn or self._receives.has_unwanted:
            self._resume()
        transfer = self._transfer
        while not transfer.poll():
            if future := self._watch():
                return future
        self._into = None
        return None

    def _watch(self) -> asyncio.Future[None] | None:
        if future := self._reactor.finishing(self._transfer):
            self._receives.awaited.setdefault(self._tag, {})[future] = self._serial
        return future

    def _woken(self, future: asyncio.Future[None]) -> bool:
        awaited = self._receives.awaited[self._tag]
        del awaited[future]
        if not awaited:
            del self._receives.awaited[self._tag]
        return super()._woken(future)

    def _timed_out(self) -> None:
        self._transfer.park()

    def _given_up(self) -> None:
        if self._withdrawn or not self._transfer.park():
            return
        receives = self._receives
        waiters = (each for among in _rivals(receives.awaited, self._tag) for each in reversed(among.items()))
        if any(serial > self._serial and not future.cancelled() for future, serial in waiters):
            self._withdraw()
            return
        self._among = receives.unwanted.setdefault(self._tag, weakref.WeakSet())
        self._among.add(self)
        receives.has_unwanted = True

    def done(self) -> bool:
        if self._withdrawn or self._receives.has_unwanted:
            self._resume()
        return self._transfer.done()

    def cancel(self) -> bool:
        self._wanted()
        self._withdrawn = False
        cancelled = self._transfer.cancel()
        if cancelled:
            self._into = None
        return cancelled

    def withdraw(self) -> bool:
        return self.cancel()
