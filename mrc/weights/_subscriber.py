"""The server's end."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import mrc.aio
from mrc.weights._background import Background, Timeout, seconds
from mrc.weights._manifest import Manifest
from mrc.weights._receiver import Address, Receiver
from mrc.weights._tensors import Memory, State, check_fit, copy_out, named, view


class Weights(dict[str, Any]):
    """A state dict, of tensors or arrays as they were published."""

    version: int


def _views(manifest: Manifest, memory: Memory) -> list[tuple[str, Any]]:
    return [(spec.name, view(memory, spec, as_torch=spec.is_torch)) for spec in manifest.specs]


class Subscriber:
    """Fetches each version in the background. `options` are those of `mrc.Endpoint`.

    `update`, `receive` and `load` each wait for a whole version that has not been taken, and take the latest.
    """

    def __init__(self, address: Address, timeout: Timeout = 10.0, **options: Any) -> None:
        patience = seconds(timeout)
        endpoint = mrc.aio.Endpoint(**{"port": 0, **options})
        self._background = background = Background(endpoint, "subscriber")
        self._receiver = receiver = Receiver(endpoint, background.changed, address)
        self._taking = threading.Lock()
        background.start(lambda: receiver.run(patience), self.close)
        try:
            with background.changed:
                background.wait(lambda: receiver.met, None)
        except BaseException:
            self.close()
            raise

    @property
    def version(self) -> int | None:
        """The one last taken. None before the first, and after an `update` or `load` that was cut short."""
        loaded = self._receiver.loaded
        return None if loaded is None else loaded.version

    @property
    def available(self) -> int | None:
        """The version that can be taken without waiting, if any."""
        with self._background.changed:
            whole = self._receiver.whole
            return whole.manifest.version if whole and self._receiver.has_news else None

    def wait(self, timeout: Timeout = None) -> int:
        """Until a version is `available`, which it returns without taking."""
        receiver = self._receiver
        with self._background.changed:
            self._background.wait(lambda: receiver.has_news or receiver.finished, timeout)
            if (version := self.available) is not None:
                return version
            if receiver.finished:
                closed = mrc.ConnectionClosed("the publisher has closed")
                closed.by_peer = True
                raise closed
            why = f": {receiver.trouble}" if receiver.trouble else ""
            raise TimeoutError(f"no new version of the weights within {seconds(timeout):g} s{why}")

    @contextmanager
    def _take(self, timeout: Timeout) -> Iterator[tuple[Manifest, Memory]]:
        receiver = self._receiver
        with self._taking:
            with self._background.changed:
                self.wait(timeout)
                assert receiver.whole
                manifest, memory = receiver.whole.manifest, receiver.whole.lend()
            yield manifest, memory
            receiver.loaded = manifest
        self._background.call(receiver.report_loaded, manifest)

    def update(self, state: State, timeout: Timeout = None, *, strict: bool = True) -> int:
        """Fills the tensors in place, and returns the version. Without `strict`, only the names in common."""
        tensors = named(state)
        with self._take(timeout) as (manifest, memory):
            check_fit(manifest.version, manifest.specs, tensors, strict=strict)
            self._receiver.loaded = None
            copy_out(memory, manifest.specs, tensors)
        return manifest.version

    def receive(self, timeout: Timeout = None) -> Weights:
        """A copy that is the caller's to keep."""
        with self._take(timeout) as (manifest, memory):
            weights = Weights(_views(manifest, memory.copy()))
        weights.version = manifest.version
        return weights

    def load(self, load_weights: Callable[[list[tuple[str, Any]]], object], timeout: Timeout = None) -> int:
        """Calls a loader such as vLLM's with (name, tensor) pairs, at no copy, and returns the version."""
        with self._take(timeout) as (manifest, memory):
            self._receiver.loaded = None
            load_weights(_views(manifest, memory))
        return manifest.version

    def __iter__(self) -> Iterator[Weights]:
        """Receives versions until the publisher closes."""
        try:
            while True:
                yield self.receive()
        except mrc.ConnectionClosed:
            return

    def close(self) -> None:
        self._background.stop()
        self._receiver.whole = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
