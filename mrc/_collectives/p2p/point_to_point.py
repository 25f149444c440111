"""Posts a communicator's sends and receives, and finishes them when it closes."""

import contextlib
from collections.abc import Hashable
from typing import TypeVar

from mrc._collectives import tags
from mrc._collectives.communicator import Communicator
from mrc._collectives.p2p.any_source import AnySource
from mrc._collectives.p2p.message import Message, Payload
from mrc._collectives.p2p.table import MessageTable
from mrc._collectives.p2p.watcher import Watcher
from mrc._collectives.timers import POLL_SECONDS, StallTimer
from mrc._errors import ConnectionClosed, Error

T = TypeVar("T")


class PointToPoint:
    def __init__(self, comm: Communicator) -> None:
        self._comm = comm
        self._table = MessageTable()
        self._watcher = Watcher()
        self._any_source = AnySource(comm, self._table)

    def send(self, payload: Payload[T], rank: int, tag: int) -> Message[T]:
        return self._post(self._message(f"send to {self._name(rank)}", payload, tag, None), rank)

    def recv(self, payload: Payload[T], rank: int, tag: int) -> Message[T]:
        action, key = f"recv from {self._name(rank)}", (rank, tag, payload.key())
        return self._table.resume(key) or self._post(self._message(action, payload, tag, key), rank)

    def recv_any(self, payload: Payload[T], tag: int) -> Message[T]:
        key = None, tag, payload.key()
        if earlier := self._table.resume(key):
            return earlier
        message = self._message("recv from any rank", payload, tag, key)
        self._any_source.add(message)
        return message

    def sweep(self) -> None:
        self._table.sweep()

    def finish(self) -> None:
        """Waits for a late rank as a collective does, but not so long for one that is closing too."""
        comm, membership = self._comm, self._comm.membership
        stalls: dict[int, StallTimer] = {}
        with self._table.lock:
            self._table.reclaim()
            messages = list(self._table.unfinished)
        for message in messages:
            if message.given_up and not message.poll():
                self._table.drop(message)
                continue
            while not message.poll():
                peers = [message.peer] if message.peer >= 0 else membership.peers
                if message.peer not in stalls:
                    stalls[message.peer] = StallTimer(filter(None, map(membership.connections.get, peers)))
                timeout = comm.close_timeout
                if all(map(membership.is_closing, peers)):
                    timeout = min(timeout, comm.peer_timeout)
                if not timeout or stalls[message.peer].seconds() >= timeout:
                    name = comm.names[comm.rank]
                    text = f"{name} left the group without finishing {message.description}"
                    message.fail(ConnectionClosed(text))
                else:
                    message.pause(POLL_SECONDS)
        self._table.sweep()  # for a drop that found the lock taken

    def _name(self, rank: int) -> str:
        if self._comm.planner.check_rank(rank, "the peer") == self._comm.rank:
            raise ValueError(f"rank {rank} cannot send to or receive from itself")
        return self._comm.names[rank]

    def _message(self, action: str, payload: Payload[T], tag: int, key: Hashable) -> Message[T]:
        self._comm.check_usable()
        self._table.sweep_if_grown()
        description, wire_tag = f"{action} with tag {tag}", tags.point_to_point(tag)
        return Message(self._comm, self._table, self._watcher, description, payload, wire_tag, key)

    def _post(self, message: Message[T], rank: int) -> Message[T]:
        with contextlib.suppress(Error):  # the first message waits for the connection, but not with the lock
            self._comm.membership.connect(rank)
        with self._table.lock:
            self._table.reclaim()
            message.post(rank)
        return message
