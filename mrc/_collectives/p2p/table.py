"""The sends and receives of one group that are not over yet."""

import threading
from collections import deque
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrc._collectives.p2p.message import Message

_FIRST_SWEEP = 64


class MessageTable:
    """Keeps each message for the right receive when waits time out and their handles are dropped.

    `lock` guards it and the state of its messages. Whoever takes it to post or collect calls `reclaim` first.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.unfinished: dict[Message[Any], None] = {}  # in the order posted; each connection bounds its own
        self._given_up: dict[Hashable, Message[Any]] = {}  # by their keys, until they are dropped
        self._dropped: deque[Message[Any]] = deque()
        self._sweep_at = _FIRST_SWEEP

    def update(self, message: "Message[Any]") -> None:
        """After it has been made, finished, given up or taken up again."""
        if message.finished:
            self.unfinished.pop(message, None)
        else:
            self.unfinished[message] = None
        if message.given_up:
            self._given_up.setdefault(message.key, message)
        elif self._given_up.get(message.key) is message:
            del self._given_up[message.key]

    def move_to_end(self, message: "Message[Any]") -> None:
        self.unfinished.pop(message, None)
        self.unfinished[message] = None

    def resume(self, key: Hashable) -> "Message[Any] | None":
        """A receive that is tried again carries on, or the next message would overwrite its own."""
        with self.lock:
            self.reclaim()
            if message := self._given_up.pop(key, None):
                message.given_up = False
            return message

    def drop(self, message: "Message[Any]") -> None:
        """Nobody can wait for it any more. A finalizer calls this, perhaps in the thread with the lock."""
        if message.given_up:
            self._dropped.append(message)
            if self.lock.acquire(blocking=False):
                try:
                    self.reclaim()
                finally:
                    self.lock.release()

    def reclaim(self) -> None:
        """Passes the messages of dropped receives on. Those posted behind them each move up by one."""
        while self._dropped:
            message = self._dropped.popleft()
            if message.given_up:
                behind = self._behind(message)
                for other in reversed(behind):
                    other.cancel_transfers()
                message.withdraw()
                for other in behind:
                    other.post(other.peer)

    def sweep(self) -> None:
        """Completes what has finished with nobody waiting, unless it may yet have to change messages."""
        with self.lock:
            self.reclaim()
            blocked = set()
            for message in list(self.unfinished):
                if message.given_up:
                    blocked.add(message.queue)
                elif message.queue is None or message.queue not in blocked:
                    message.collect()
            self._sweep_at = max(_FIRST_SWEEP, 2 * len(self.unfinished))

    def sweep_if_grown(self) -> None:
        if len(self.unfinished) > self._sweep_at:
            self.sweep()

    def _behind(self, message: "Message[Any]") -> list["Message[Any]"]:
        if message.finished or message.queue is None:
            return []
        same = [other for other in self.unfinished if other.queue == message.queue]
        return same[same.index(message) + 1 :]
