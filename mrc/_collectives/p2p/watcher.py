"""Notices when messages with futures finish."""

import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mrc._transport import wait_any

if TYPE_CHECKING:
    from mrc._collectives.p2p.message import Message

_WATCH_SECONDS = 0.01
_WATCHED_CLOSELY = 256

_Watch = tuple["Message[Any]", Callable[[], None]]


class Watcher:
    """Runs messages' callbacks, on one thread that lasts while any is unfinished."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._new: list[_Watch] = []
        self._running = False

    def add(self, message: "Message[Any]", callback: Callable[[], None]) -> None:
        with self._lock:
            self._new.append((message, callback))
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="mrc-futures", daemon=True).start()

    def _run(self) -> None:
        watched: list[_Watch] = []
        while True:
            with self._lock:
                watched, self._new = watched + self._new, []
                if not watched:
                    self._running = False
                    return
            watched = self._look(watched)

    def _look(self, watched: list[_Watch]) -> list[_Watch]:
        oldest = [message for message, _ in watched[:_WATCHED_CLOSELY]]
        if transfers := [transfer for message in oldest if (transfer := message.transfer) is not None]:
            with contextlib.suppress(TimeoutError):
                wait_any(transfers, _WATCH_SECONDS)
        else:
            oldest[0].pause(_WATCH_SECONDS)
        unfinished = []
        for message, callback in watched:
            if message.done():
                callback()
            else:
                unfinished.append((message, callback))
        return unfinished
