"""The trainer's end."""

import operator
import threading
import time
from dataclasses import dataclass
from typing import Any, Self

import mrc.aio
from mrc.weights._background import Background, Timeout, seconds
from mrc.weights._manifest import Manifest, size_of
from mrc.weights._snapshot import Snapshot, allocate
from mrc.weights._tensors import Memory, State, copy_in, lay_out, named
from mrc.weights._tracker import Tracker

_CLOSING_PATIENCE = 10.0


@dataclass(frozen=True)
class SubscriberStatus:
    peer: str
    received: int | None  # the latest version that it holds whole
    loaded: int | None  # the latest that its program has taken


class Publisher:
    """Offers versions of a state dict. `options` are those of `mrc.Endpoint`."""

    def __init__(self, port: int = 4971, **options: Any) -> None:
        self._endpoint = mrc.aio.Endpoint(operator.index(port), **options)
        self._background = Background(self._endpoint, "publisher")
        self._tracker = Tracker(self._endpoint, self._background.changed, self._retire)
        self._publishing = threading.Lock()
        self._spare: Memory | None = None
        self._version: int | None = None
        self._background.start(self._tracker.run, self.close)

    @property
    def port(self) -> int:
        return self._endpoint.port

    @property
    def address(self) -> str:
        """Names this very publisher. Subscribers that should survive its restart need "host:port"."""
        return self._endpoint.address

    @property
    def version(self) -> int | None:
        """The latest that was published."""
        return self._version

    def publish(self, state: State, version: int | None = None) -> int:
        """Copies the tensors, which may then change, and returns their version. It waits for nobody."""
        self._background.check()
        tensors = named(state)
        with self._publishing:
            number = (self._version or 0) + 1 if version is None else operator.index(version)
            if self._version is not None and number <= self._version:
                raise ValueError(f"version {number} is not after version {self._version}")
            specs = lay_out(tensors)
            with self._background.changed:
                spare, self._spare = self._spare, None
            memory = allocate(size_of(specs), spare)
            copy_in(memory, specs, tensors)
            snapshot = Snapshot(self._endpoint, Manifest.of(number, specs, memory), memory)
            installed = threading.Event()
            self._background.call(self._install, snapshot, installed)
            with self._background.changed:  # or versions could queue without bound
                self._background.wait(installed.is_set, None)
        return number

    def _install(self, snapshot: Snapshot, installed: threading.Event) -> None:
        with self._background.changed:
            self._version = snapshot.manifest.version
            installed.set()
            self._background.changed.notify_all()
            self._tracker.install(snapshot)

    def _retire(self, snapshot: Snapshot) -> None:
        with self._background.changed:
            self._spare = snapshot.retire()

    def subscribers(self) -> list[SubscriberStatus]:
        with self._background.changed:
            followers = self._tracker.followers
            return [SubscriberStatus(each.connection.peer, each.received, each.loaded) for each in followers]

    def _behind(self, loaded: bool) -> list[str]:
        return [
            each.connection.peer
            for each in self._tracker.followers
            if self._version is not None
            and (each.received != self._version or (loaded and each.loaded != self._version))
        ]

    def _served(self, loaded: bool) -> int:
        """One that has taken the version and left counts too."""
        departed = sum(not loaded or each == self._version for each in self._tracker.departed.values())
        return len(self._tracker.followers) - len(self._behind(loaded)) + departed

    def wait(self, count: int | None = None, timeout: Timeout = None, *, loaded: bool = False) -> None:
        """Until `count` subscribers, or all that are connected, have received or `loaded` the latest version.

        Before the first version, it waits for them to connect.
        """

        def ready() -> bool:
            return not self._behind(loaded) if count is None else self._served(loaded) >= count

        with self._background.changed:
            if not self._background.wait(ready, timeout):
                behind, served = self._behind(loaded), self._served(loaded)
                wanted = served + len(behind) if count is None else count
                raise TimeoutError(
                    f"{served} of {wanted} subscribers are ready "
                    f"after {seconds(timeout):g} s" + (f"; behind: {', '.join(behind)}" if behind else "")
                )

    def close(self) -> None:
        """Lets the subscribers finish the latest version, for as long as any makes progress."""
        background, tracker = self._background, self._tracker
        try:
            while background.is_running and time.monotonic() - tracker.progressed < _CLOSING_PATIENCE:
                with background.changed:
                    if background.wait(lambda: not self._behind(False), 0.1):
                        break
            tracker.finished = True
        finally:
            self._stop()

    def _stop(self) -> None:
        self._background.stop()
        self._tracker.forget()
        self._spare = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        """After an exception the subscribers wait for a restart, as they do after a crash."""
        self.close() if in_flight is None else self._stop()
