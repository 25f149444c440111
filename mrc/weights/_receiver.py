"""The subscriber's side of the conversation. All of it runs on the background thread."""

import asyncio
import json
import threading
from typing import Any, TypeAlias

import mrc.aio
from mrc._util.text import printable
from mrc.weights._background import tell
from mrc.weights._download import Download, Relays
from mrc.weights._manifest import PROTOCOL, Manifest
from mrc.weights._snapshot import Snapshot, allocate
from mrc.weights._tensors import Memory

Address: TypeAlias = str | tuple[str, int]

_DIAL_SECONDS = 5.0
_REDIAL_PAUSE = 0.2


class Receiver:
    def __init__(self, endpoint: mrc.aio.Endpoint, changed: threading.Condition, address: Address) -> None:
        self._endpoint, self._changed, self._address = endpoint, changed, address
        self._relays = Relays(endpoint)
        self._download: Download | None = None
        self._spare: Snapshot | None = None
        self.loaded: Manifest | None = None  # what the program has taken
        self.publisher: mrc.aio.Connection | None = None
        self.whole: Snapshot | None = None
        self.met = False
        self.finished = False  # the publisher has closed, and no other has come
        self.trouble: Exception | None = None  # why there is no publisher

    async def run(self, patience: float | None) -> None:
        """`patience` is for the first connection. After that it dials for ever."""
        try:
            while True:
                try:
                    timeout = _DIAL_SECONDS if self.met else patience
                    publisher = await self._endpoint.connect(self._address, timeout, retry=True)
                    await self._follow(publisher, None if self.met else patience)
                except (mrc.ConnectError, mrc.PeerLost, mrc.ConnectionClosed) as error:
                    if not self.met:
                        raise
                    with self._changed:
                        self.trouble = error.with_traceback(None)
                        self.finished |= type(error) is mrc.ConnectionClosed and error.by_peer
                        self._changed.notify_all()
                await asyncio.sleep(_REDIAL_PAUSE)
        finally:
            self._relays.close()
            self._spare = None

    async def _follow(self, publisher: mrc.aio.Connection, patience: float | None) -> None:
        tell(publisher, "subscribe", PROTOCOL, self._endpoint.address)
        try:
            try:
                message = await publisher.recv().wait(patience)
            except (TimeoutError, mrc.PeerLost, mrc.ConnectionClosed) as error:
                raise mrc.ConnectError(
                    f"{publisher.peer} does not answer as a publisher of weights; is the port right?"
                ) from error
            while True:
                try:
                    self._hear(publisher, *json.loads(message))
                except (ValueError, TypeError, LookupError, RecursionError) as error:
                    raise mrc.Error(f"{publisher.peer} is not a publisher of weights") from error
                message = await publisher.recv()
        except Exception:  # on cancellation the endpoint closes it, after the last reports
            publisher.abort()
            raise
        finally:
            self.publisher = None
            self._abandon()

    def _hear(self, publisher: mrc.aio.Connection, kind: str, *values: Any) -> None:
        download = self._download
        if kind == "welcome":
            with self._changed:
                self.publisher, self.met, self.finished, self.trouble = publisher, True, False, None
                self._changed.notify_all()
        elif kind == "ping":
            tell(publisher, "pong")
        elif kind == "offer":
            self._begin(publisher, *values)
        elif kind == "refuse":
            raise mrc.Error(f"{publisher.peer}: {printable(values[0], 200)}")
        elif kind != "fetch":
            raise ValueError(kind)
        elif download and values[0] in download.missing:
            download.cancel(values[0])
            download.tasks[values[0]] = asyncio.create_task(self._fetch(download, *values))

    def _begin(self, publisher: mrc.aio.Connection, offer: int, text: str, token: str) -> None:
        self._abandon()
        manifest = Manifest.from_text(text)
        snapshot = Snapshot(self._endpoint, manifest, allocate(manifest.nbytes, self._take_spare()))
        self._download = download = Download(publisher, offer, token, snapshot, self.whole)
        self._finish_if_whole(download)
        download.report_start()

    def _take_spare(self) -> Memory | None:
        spare, self._spare = self._spare, None
        return spare.retire() if spare else None

    async def _fetch(self, download: Download, piece: int, relay: list[str] | None) -> None:
        if await download.fetch(piece, relay, self._relays):
            del download.tasks[piece]
            self._finish_if_whole(download)
            download.report("got", piece)

    def _finish_if_whole(self, download: Download) -> None:
        if not download.missing:
            with self._changed:
                self._spare, self.whole, self._download = self.whole, download.snapshot, None
                self._changed.notify_all()
            self.report_loaded()  # after a reconnection, it may have been taken already

    def _abandon(self) -> None:
        if download := self._download:
            for piece in list(download.tasks):
                download.cancel(piece)
            self._spare, self._download = download.snapshot, None

    @property
    def has_news(self) -> bool:
        return self.whole is not None and (
            self.loaded is None or self.loaded.text != self.whole.manifest.text
        )

    def report_loaded(self, manifest: Manifest | None = None) -> None:
        if manifest is None and not self.has_news:
            manifest = self.loaded
        if self.publisher and manifest:
            tell(self.publisher, "loaded", manifest.version)
