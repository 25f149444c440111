"""The publisher's side of the conversation. All of it runs on the background thread.

A subscriber that is idle is offered the latest version. It says which pieces it has, is told to fetch the
rest one by one, and reports each. It finishes that version even if newer ones appear, or it might never
finish any.
"""

import asyncio
import dataclasses
import json
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, cast

import mrc.aio
from mrc._util.text import printable
from mrc.weights._background import tell
from mrc.weights._manifest import PROTOCOL
from mrc.weights._snapshot import Snapshot
from mrc.weights._swarm import Edition, Fetch, Member, Swarm

_MOST_VERSIONS = 3
_MOST_DEPARTED = 65536
_TICK = 0.025
_STALLED = 2.0

_log = logging.getLogger("mrc")


@dataclasses.dataclass(eq=False, kw_only=True)
class Version(Edition):
    snapshot: Snapshot

    @property
    def number(self) -> int:
        return self.snapshot.manifest.version


@dataclasses.dataclass(eq=False, kw_only=True)
class Follower(Member):
    connection: mrc.aio.Connection
    address: str  # for other subscribers
    token: str = ""
    offered: Version | None = None  # until it has the whole
    offers: int = 0  # what it says names the offer, since an offer can be replaced
    received: int | None = None
    loaded: int | None = None


class Tracker:
    def __init__(
        self, endpoint: mrc.aio.Endpoint, changed: threading.Condition, retire: Callable[[Snapshot], None]
    ) -> None:
        self._endpoint, self._changed, self._retire = endpoint, changed, retire
        self._swarm = Swarm(self._order, lambda member: tell(cast(Follower, member).connection, "ping"))
        self._versions: list[Version] = []  # oldest first
        self._busy = asyncio.Event()
        self.followers: list[Follower] = []
        self.departed: dict[str, int | None] = {}  # with the latest version: what each address had loaded
        self.progressed = 0.0
        self.finished = False  # so the subscribers are told that no more will come

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_time())
            while True:
                tasks.create_task(self._serve(await self._endpoint.accept()))

    def install(self, snapshot: Snapshot) -> None:
        self._versions.append(Version(len(snapshot.manifest.pieces), snapshot=snapshot))
        self.progressed = now = time.monotonic()
        self.departed.clear()
        self._prune()
        if len(self._versions) > _MOST_VERSIONS:
            # One that is stuck, or else the one into which least work has gone.
            earlier = self._versions[:-1]
            dropped = next((each for each in earlier if now - each.progressed > _STALLED), earlier[-1])
            for follower in self.followers:
                if follower.offered is dropped and follower.edition:
                    self._offer(follower)
            self._versions.remove(dropped)
            self._retire(dropped.snapshot)
        for follower in self.followers:
            if follower.offered is None:
                self._offer(follower)

    def forget(self) -> None:
        """Frees the versions, once `run` has ended."""
        self._versions.clear()

    def _prune(self) -> None:
        in_use = {follower.offered for follower in self.followers}
        for version in self._versions[:-1]:
            if version not in in_use:
                self._versions.remove(version)
                self._retire(version.snapshot)

    def _offer(self, follower: Follower) -> None:
        self._swarm.stop(follower)
        follower.offered = latest = self._versions[-1]
        follower.offers += 1
        latest.progressed = time.monotonic()
        snapshot = latest.snapshot
        tell(
            follower.connection, "offer", follower.offers, snapshot.manifest.text, snapshot.region.token.hex()
        )

    def _order(self, fetch: Fetch) -> None:
        source = cast("Follower | None", fetch.source)
        relay = source and [source.address, source.token]
        tell(cast(Follower, fetch.reader).connection, "fetch", fetch.piece, relay)
        self._busy.set()

    async def _keep_time(self) -> None:
        while await self._busy.wait():
            before = time.monotonic()
            await asyncio.sleep(_TICK)
            if time.monotonic() - before > 2 * _TICK:  # this thread was held up, so reports lie unread
                await asyncio.sleep(_TICK)
            self._swarm.tick(time.monotonic())
            if not any(follower.is_fetching for follower in self.followers):
                self._busy.clear()

    async def _serve(self, connection: mrc.aio.Connection) -> None:
        try:
            kind, protocol, *hello = json.loads(await connection.recv())
            if (kind, protocol) != ("subscribe", PROTOCOL):
                tell(connection, "refuse", f"the publisher has protocol {PROTOCOL}, not {protocol}")
                await connection.close()
                return
            await self._follow(Follower(connection=connection, address=str(hello[0])))
        except mrc.Error as error:
            _log.info("a subscriber has left: %s", error)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError, AssertionError) as error:
            _log.warning("%s is not a subscriber: %s", connection.peer, printable(repr(error), 200))
        finally:
            if not self.finished:
                connection.abort()

    async def _follow(self, follower: Follower) -> None:
        self._swarm.join(follower)
        with self._changed:
            self.followers.append(follower)
            self.departed.pop(follower.address, None)
            self._changed.notify_all()
        try:
            tell(follower.connection, "welcome")
            if self._versions:
                self._offer(follower)
            while True:
                self._hear(follower, *json.loads(await follower.connection.recv()))
        finally:
            if follower.offered:  # a close would wait for it
                follower.connection.abort()
            with self._changed:
                self.followers.remove(follower)
                if self._versions and follower.offered is None and len(self.departed) < _MOST_DEPARTED:
                    self.departed[follower.address] = follower.loaded
                self._changed.notify_all()
            self._swarm.leave(follower, time.monotonic())
            self._prune()

    def _hear(self, follower: Follower, kind: str, *values: Any) -> None:
        now, version = time.monotonic(), follower.offered
        if kind == "pong":
            self._swarm.heard(follower, now)
        elif kind == "loaded":
            with self._changed:
                follower.loaded = int(values[0])
                self._changed.notify_all()
        elif version is None or values[0] != follower.offers:
            pass
        elif version not in self._versions:  # dropped before the offer was answered
            self._offer(follower)
        elif kind == "failed":
            self._swarm.failed(follower, values[1], now)
        else:
            if kind == "have":
                follower.token = str(values[2])
                rtt = min(
                    filter(None, (each.base_rtt for each in follower.connection.stats().planes)), default=0
                )
                self._swarm.begin(follower, version, int(values[1], 16), rtt, now)
            else:
                self._swarm.got(follower, values[1], now)
            self.progressed = now
            if not follower.is_fetching:
                self._complete(follower, version)

    def _complete(self, follower: Follower, version: Version) -> None:
        follower.offered = None
        with self._changed:
            follower.received = version.number
            self._changed.notify_all()
        if version is not self._versions[-1]:
            self._offer(follower)
            self._prune()
