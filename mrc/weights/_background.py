"""The thread on which a publisher or a subscriber talks to its peers, whatever the program is doing."""

import asyncio
import atexit
import json
import math
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias

import mrc.aio

Timeout: TypeAlias = float | timedelta | None


def seconds(timeout: Timeout) -> float | None:
    duration = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if duration is not None and not duration >= 0:
        raise ValueError(f"a timeout cannot be {timeout!r}")
    return None if duration == math.inf else duration


def tell(connection: mrc.aio.Connection, *message: object) -> None:
    with suppress(mrc.Error):  # the connection's reader deals with its end
        connection.send(json.dumps(message).encode())


class Background:
    """`changed` guards all that the two sides share."""

    def __init__(self, endpoint: mrc.aio.Endpoint, name: str) -> None:
        self.changed = threading.Condition()
        self._endpoint, self._name = endpoint, name
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._pid = os.getpid()
        self._failure: BaseException | None = None
        self._stopped = False

    def start(self, work: Callable[[], Coroutine[Any, Any, None]], at_exit: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._run, args=(work,), name=f"mrc-{self._name}", daemon=True)
        self._thread.start()
        self._at_exit = atexit.register(at_exit)

    def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._supervise(work))

    async def _supervise(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        with suppress(mrc.Error):  # what was unsent was only advice
            async with self._endpoint:
                task = asyncio.create_task(work())
                task.add_done_callback(self._note_failure)
                await self._stopping.wait()
                task.cancel()
                await asyncio.wait([task])

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            with self.changed:
                self._failure = task.exception()
                self.changed.notify_all()

    @property
    def is_running(self) -> bool:
        return not self._stopped and self._failure is None and self._pid == os.getpid()

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure
        if not self.is_running:
            raise mrc.Error(
                f"the {self._name} {'is closed' if self._stopped else 'belongs to the parent process'}"
            )

    def call(self, function: Callable[..., None], *arguments: object) -> None:
        with self.changed:
            if not self._stopped:
                self._loop.call_soon_threadsafe(function, *arguments)

    def wait(self, ready: Callable[[], object], timeout: Timeout) -> bool:
        """With `changed` held."""
        self.changed.wait_for(lambda: not self.is_running or ready(), seconds(timeout))
        self.check()
        return bool(ready())

    def stop(self) -> None:
        if self._pid != os.getpid():
            return
        with self.changed:
            self.call(self._stopping.set)
            self._stopped = True
            self.changed.notify_all()
        self._thread.join()
        atexit.unregister(self._at_exit)
