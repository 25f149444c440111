"""What the manual promises, as lists and arrays. Nothing here calls mrc."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

EAGER = 64 << 10  # a larger message waits for a receive
LARGEST = 200_000
REGION = 256 << 10
POISON = 0xEE

_NOISE = np.random.default_rng(1).integers(POISON, size=2 * REGION, dtype=np.uint8)


def payload(serial, size):
    """Bytes that tell one operation from every other."""
    return _NOISE[serial * 251 % REGION :][:size]


class Buffer:
    """Memory that receives and reads fill. Only its `user` may write it, so without one it holds poison."""

    def __init__(self, shared=False):
        self.memory = np.full(REGION + 16, POISON, np.uint8)
        self.shared = shared
        self.user = None

    def check(self):
        assert self.user or (self.memory == POISON).all(), "a buffer was written after its operation ended"

    def lend(self, user):
        self.check()
        self.user = user

    def take_back(self, user):
        if self.user is user:
            self.user = None
            self.memory.fill(POISON)

    def may_be_lent(self):
        return self.user is None or (isinstance(self.user, Receive) and self.user.timed_out)


@dataclass(eq=False, repr=False)
class Work:
    """A write, read or send."""

    kind: str
    serial: int
    data: np.ndarray  # what it carries, or for a read what it must fetch
    handle: Any = None  # until it is dropped or waited for
    source: np.ndarray | None = None
    buffer: Buffer | None = None
    into: np.ndarray | None = None
    tag: "Tag | None" = None
    number: int = 0  # of its tag
    post: Any = None  # posts a write, given its source
    matched: bool = False  # a receive has been due this message, if only for a moment
    may_fail: bool = False
    may_be_refused: bool = False  # a read of a region that closed, which only its own wait reports
    failed: bool = False  # and the program has been told
    succeeded: bool = False

    def needs_a_receive(self):
        return self.kind == "send" and len(self.data) > EAGER

    def can_finish(self, ended=False):
        """A message that was fetched ahead of its receive is done when the connection ends."""
        return self.matched or not self.needs_a_receive() or (ended and self.tag.was_read)

    def will_finish(self):
        return self.succeeded or not self.needs_a_receive() or self in self.tag.pairs().values()


@dataclass(eq=False, repr=False)
class Receive:
    lane: "Lane"
    tag: "Tag"
    buffer: Buffer | None
    into: np.ndarray | None = None
    handle: Any = None  # None once dropped
    timed_out: bool = False
    unwanted: bool = False  # the task that awaited it was cancelled
    kept: Work | None = None  # the message with which it reported done

    def is_displaced(self):
        """Whether a later operation has been given its buffer."""
        return self.buffer is not None and self.buffer.user is not self

    def holds(self, message):
        return np.array_equal(self.into[: len(message.data)], message.data)


class Tag:
    """The messages that no wait has returned, and the receives that are neither collected nor given up."""

    def __init__(self):
        self.messages, self.receives = [], []
        self.withdrawn = []  # receives that gave way, and have no place until they are awaited again
        self.was_read = False

    def want(self, receive):
        """`receive` is posted or awaited, so the unwanted ones before it give way."""
        receive.unwanted = False
        if receive in self.withdrawn:
            self.withdrawn.remove(receive)
        if receive not in self.receives:
            self.receives.append(receive)
            self.match()
        for earlier in self.receives[: self.receives.index(receive)]:
            if earlier.unwanted:
                self.receives.remove(earlier)
                self.withdrawn.append(earlier)
        self.match()

    def remove(self, receive):
        (self.withdrawn if receive in self.withdrawn else self.receives).remove(receive)
        self.match()

    def pairs(self):
        """The k-th receive is due the k-th message, except that one that has reported done keeps its own."""
        kept = {receive: receive.kept for receive in self.receives if receive.kept}
        receives = [receive for receive in self.receives if receive not in kept]
        messages = [message for message in self.messages if message not in kept.values()]
        return kept | dict(zip(receives, messages, strict=False))

    def unclaimed(self):
        claimed = self.pairs().values()
        return [message for message in self.messages if message not in claimed]

    def match(self):
        for message in self.pairs().values():
            message.matched = self.was_read = True


class Lane:
    """One direction of a connection: `near` writes, reads and sends; `far` has the region and receives."""

    def __init__(self, near, far, near_endpoint, far_endpoint):
        self.near, self.far = near, far
        self.near_endpoint, self.far_endpoint = near_endpoint, far_endpoint
        self.back = self.region = self.remote = None
        self.memory = payload(0, REGION).copy()
        self.expected = self.memory.copy()  # once everything posted has taken effect, in order
        self.writers = np.zeros(REGION, np.uint16)  # the serial of each byte's last write
        self.work = []
        self.notifications = deque()
        self.tags = defaultdict(Tag)
        self.any_tag = False  # all its receives take any tag, so its messages are one queue
        self.aborted = False  # by `near`, which therefore cannot know what arrived
        self.told = False  # an error has told `near` that the connection ended

    def queue(self, tag):
        return self.tags[0 if self.any_tag else tag]

    def receives(self):
        return [receive for tag in self.tags.values() for receive in tag.receives + tag.withdrawn]

    def apply(self, serial, offset, data):
        self.expected[offset : offset + len(data)] = data
        self.writers[offset : offset + len(data)] = serial

    def holds(self, where):
        return not ((self.memory != self.expected) & where).any()

    def confirm(self, work):
        """The far end has seen `work`, which comes after every earlier write."""
        assert self.holds(self.writers <= work.serial), (
            f"a {work.kind} was seen with wrong bytes in the region"
        )
        assert self.aborted or not work.failed, (
            f"a {work.kind} arrived, but its sender was told that it failed"
        )
        work.succeeded = True
