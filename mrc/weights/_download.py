"""One version on its way in, and the connections to the subscribers that relay it."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import mrc.aio
from mrc.weights._background import tell
from mrc.weights._manifest import Block
from mrc.weights._snapshot import Snapshot

_DIAL_SECONDS = 5.0
_REDIAL_SECONDS = 60.0
_MOST_RELAYS = 32
_PADDING = 64  # between tensors, at most


class Relays:
    """A relay that cannot be reached is remembered, so that it does not slow every version."""

    def __init__(self, endpoint: mrc.aio.Endpoint) -> None:
        self._endpoint = endpoint
        self._dials: dict[str, tuple[asyncio.Task[mrc.aio.Connection | None], float]] = {}  # by last use

    async def _dial(self, address: str) -> mrc.aio.Connection | None:
        with suppress(mrc.Error, ValueError):
            return await self._endpoint.connect(address, _DIAL_SECONDS)
        return None

    async def connection(self, address: str) -> mrc.aio.Connection:
        if address not in self._dials:
            if len(self._dials) == _MOST_RELAYS:
                self.forget(next(iter(self._dials)))
            self._dials[address] = asyncio.create_task(self._dial(address)), time.monotonic()
        dial, began = self._dials[address] = self._dials.pop(address)
        if connection := dial.result() if dial.done() else await asyncio.shield(dial):
            return connection
        if time.monotonic() - began > _REDIAL_SECONDS:
            self.forget(address)
        raise mrc.ConnectError(f"cannot reach {address}")

    def forget(self, address: str) -> None:
        if address in self._dials:
            self._dials.pop(address)[0].add_done_callback(_hang_up)

    def close(self) -> None:
        for address, (dial, _) in list(self._dials.items()):
            dial.cancel()
            self.forget(address)


def _hang_up(dial: asyncio.Task[mrc.aio.Connection | None]) -> None:
    if not dial.cancelled() and (connection := dial.result()):
        connection.abort()


def _runs(blocks: Sequence[Block]) -> Iterator[tuple[int, int]]:
    start, stop, _ = blocks[0]
    for block in blocks[1:]:
        if block.start - stop >= _PADDING:
            yield start, stop
            start = block.start
        stop = block.stop
    yield start, stop


class Download:
    def __init__(
        self,
        publisher: mrc.aio.Connection,
        offer: int,
        token: str,
        snapshot: Snapshot,
        earlier: Snapshot | None,
    ) -> None:
        self.snapshot = snapshot
        self._publisher, self._offer, self._token = publisher, offer, token
        self.missing = {piece: blocks for piece, blocks in enumerate(snapshot.fill_from(earlier)) if blocks}
        self._reads: dict[int, list[mrc.aio.Transfer[None]]] = {}
        self.tasks: dict[int, asyncio.Task[None]] = {}

    def report(self, kind: str, *values: object) -> None:
        tell(self._publisher, kind, self._offer, *values)

    def report_start(self) -> None:
        have = sum(
            1 << each for each in range(len(self.snapshot.manifest.pieces)) if each not in self.missing
        )
        self.report("have", f"{have:x}", self.snapshot.region.token.hex())

    async def fetch(self, piece: int, relay: list[str] | None, relays: Relays) -> bool:
        """Returns whether the piece is now in place."""
        blocks, memory = self.missing[piece], self.snapshot.memory
        reads = self._reads[piece] = []
        try:
            connection = await relays.connection(relay[0]) if relay else self._publisher
            remote = mrc.RemoteRegion.from_token(bytes.fromhex(relay[1] if relay else self._token))
            reads += (connection.read(remote, memory[a:b], offset=a) for a, b in _runs(blocks))
            for read in reads:
                await read
            if not all(block.is_in(memory) for block in blocks):
                raise ValueError("a piece does not match its digest")
        except (mrc.Error, ValueError) as error:
            self._withdraw(piece)
            if not relay:
                if not isinstance(error, mrc.RemoteAccessError):  # which a new offer follows
                    self._publisher.abort()
                return False
            if isinstance(error, mrc.PeerLost | mrc.ConnectionClosed):
                relays.forget(relay[0])
            self.report("failed", piece)
            return False
        del self.missing[piece], self._reads[piece]
        return True

    def _withdraw(self, piece: int) -> None:
        for read in self._reads.pop(piece, ()):
            read.withdraw()

    def cancel(self, piece: int) -> None:
        """Nothing more lands in the piece, even if its source is frozen now and wakes later."""
        if task := self.tasks.pop(piece, None):
            task.cancel()
        self._withdraw(piece)
