"""send and recv between two ranks. They bypass the queue of collectives, and progress in the engine."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch

from mrc import BufferTooSmall, Transfer
from mrc._collectives import tags
from mrc._collectives.buffers import Bytes
from mrc._collectives.call import POLL_SECONDS
from mrc._collectives.handle import Deadline, Handle
from mrc._collectives.team import Team
from mrc._errors import ConnectionClosed, Error, PeerLost
from mrc._operation import wait_any
from mrc._timeouts import Timeout
from mrc.torch._staging import Staging

MAX_ANY_SOURCE = 256


def _on_the_wire(data: Bytes) -> Bytes | bytearray:
    """An empty tensor travels as one byte, since an empty message cannot be looked at without taking it."""
    return data if len(data) else bytearray(1)


class Message(Handle[list[torch.Tensor]]):
    """A send or receive. Whoever first finds its transfer finished completes it."""

    def __init__(self, team: Team, description: str, tensor: torch.Tensor, timeout: float) -> None:
        super().__init__(description, [tensor])
        self.peer = -1
        self.staging = Staging()
        self.expected: int | None = None  # bytes, for a receive
        self.posted = threading.Event()
        self._team = team
        self._timeout = timeout
        self._transfer: Transfer[Any] | None = None
        self._settling = threading.Lock()

    def post(self, peer: int, start: Callable[[], Transfer[Any]]) -> None:
        self.peer = peer
        try:
            self._transfer = start()
        except Error as error:
            self.fail(self._team.monitor.explain(peer, error, self._description))
        self.posted.set()

    def fail(self, error: Exception) -> None:
        with self._settling:
            if not self._done:
                self._finish(error)
        self.posted.set()

    def done(self) -> bool:
        if not self._done and self._transfer is not None and self._transfer.done():
            with self._settling:
                if not self._done:
                    self._finish(self._outcome(self._transfer))
        return self._done

    def wait(self, timeout: Timeout = None) -> list[torch.Tensor]:
        """Without a timeout of its own it has the group's, which fails the group as a collective's does."""
        deadline = Deadline(self._timeout if timeout is None else timeout)
        while not self.done():
            if deadline.passed():
                name = self._team.monitor.names[self._team.rank]
                error = TimeoutError(
                    f"{name} reached its timeout of {deadline.timeout:g} s in {self._description}"
                )
                if timeout is None:
                    self._team.fail(error)
                raise error
            self._pause(deadline.left(POLL_SECONDS))
        return super().wait()

    def _pause(self, timeout: float) -> None:
        if self._transfer is None:
            self.posted.wait(timeout)
        else:
            with contextlib.suppress(Error, TimeoutError):
                self._transfer.wait(timeout)

    def _when_done(self, callback: Callable[[], None]) -> None:
        def watch() -> None:
            while not self.done():
                self._pause(1.0)
            callback()

        threading.Thread(target=watch, name="mrc-future", daemon=True).start()

    def _outcome(self, transfer: Transfer[Any]) -> Exception | None:
        try:
            nbytes = transfer.wait()
        except BufferTooSmall as error:
            nbytes = error.nbytes
        except Error as error:
            return self._team.monitor.explain(self.peer, error, self._description)
        # A shorter message fills the start of the tensor, as with Gloo.
        if self.expected is not None and nbytes > self.expected:
            sender = self._team.monitor.names[self.peer]
            return Error(
                f"{sender} sent {nbytes} bytes, but {self._description} has room for {self.expected}"
            )
        self.staging.store()
        return None


class PointToPoint:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._posting = threading.Lock()  # keeps other receives from a message that has just been looked at
        self._unmatched: list[tuple[int, Message]] = []

    def send(self, tensor: torch.Tensor, rank: int, tag: int, timeout: float) -> Message:
        message = self._message(f"send to {self._name(rank)} with tag {tag}", tensor, timeout)
        data, wire_tag = _on_the_wire(message.staging.input(tensor).data), tags.point_to_point(tag)
        message.staging.load()
        message.post(rank, lambda: self._team.connections[rank].send(data, tag=wire_tag))
        return message

    def recv(self, tensor: torch.Tensor, rank: int, tag: int, timeout: float) -> Message:
        message = self._message(f"recv from {self._name(rank)} with tag {tag}", tensor, timeout)
        into, wire_tag = self._landing(message, tensor), tags.point_to_point(tag)
        with self._posting:
            message.post(rank, lambda: self._team.connections[rank].recv(into=into, tag=wire_tag))
        return message

    def recv_any(self, tensor: torch.Tensor, tag: int, timeout: float) -> Message:
        """A thread finds the sender, whose large message would otherwise wait for this rank to wait."""
        message = self._message(f"recv from any rank with tag {tag}", tensor, timeout)
        into, wire_tag = self._landing(message, tensor), tags.point_to_point(tag)
        with self._posting:
            self._unmatched = [entry for entry in self._unmatched if not entry[1].posted.is_set()]
            if len(self._unmatched) == MAX_ANY_SOURCE:
                raise Error(f"{MAX_ANY_SOURCE} receives from any rank are already waiting for a sender")
            earlier = [other for other_tag, other in self._unmatched if other_tag == tag]
            self._unmatched.append((tag, message))

        def match() -> None:
            if earlier:
                earlier[-1].posted.wait()
            try:
                self._match(message, into, wire_tag)
            except (Error, TimeoutError) as error:
                message.fail(error)

        threading.Thread(target=match, name="mrc-any-source", daemon=True).start()
        return message

    def _name(self, rank: int) -> str:
        if self._team.planner.check_rank(rank, "the peer") == self._team.rank:
            raise ValueError(f"rank {rank} cannot send to or receive from itself")
        return self._team.monitor.names[rank]

    def _message(self, description: str, tensor: torch.Tensor, timeout: float) -> Message:
        self._team.check_usable()
        return Message(self._team, description, tensor, timeout)

    def _landing(self, message: Message, tensor: torch.Tensor) -> Bytes | bytearray:
        into = _on_the_wire(message.staging.buffer(tensor, read=True, write=True).data)
        message.staging.load()
        message.expected = len(into)
        return into

    def _match(self, message: Message, into: Bytes | bytearray, tag: int) -> None:
        candidates = list(self._team.connections)
        while candidates:
            rank = self._first_to_stir(candidates, tag)
            connection = self._team.connections[rank]
            with self._posting:
                try:
                    if self._holds_message(rank, tag):
                        message.post(rank, lambda: connection.recv(into=into, tag=tag))  # noqa: B023
                        return
                except Error as error:
                    cause = self._team.monitor.explain(rank, error, "recv from any rank")
                    if isinstance(cause, PeerLost) or self._team.monitor.failure:
                        raise cause from error
                    candidates.remove(rank)
        raise ConnectionClosed("no other rank is left in the group to receive from")

    def _probe(self, rank: int, tag: int) -> Transfer[int]:
        """A receive with no room fails as soon as there is a message, and leaves it where it is."""
        return self._team.connections[rank].recv(into=bytearray(), tag=tag)

    def _first_to_stir(self, ranks: list[int], tag: int) -> int:
        """A rank that has sent a message, or whose connection has ended."""
        probes: dict[int, Transfer[int]] = {}
        try:
            for rank in ranks:
                try:
                    probes[rank] = self._probe(rank, tag)
                except Error:
                    return rank
            wait_any(list(probes.values()), None)
            return next(rank for rank, probe in probes.items() if probe.done())
        finally:
            for probe in probes.values():
                probe.cancel()

    def _holds_message(self, rank: int, tag: int) -> bool:
        probe = self._probe(rank, tag)
        try:
            probe.wait(0)
        except BufferTooSmall:
            return True
        except TimeoutError:
            probe.cancel()
        return False
