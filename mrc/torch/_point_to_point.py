"""send and recv between two ranks. They bypass the queue of collectives, and progress in the engine."""

import contextlib
import copy
import threading
import traceback
from collections.abc import Hashable

import torch

from mrc import BufferTooSmall, Transfer
from mrc._collectives import tags
from mrc._collectives.call import POLL_SECONDS
from mrc._collectives.communicator import Communicator
from mrc._collectives.timers import StallTimer
from mrc._errors import ConnectionClosed, Error, PeerLost
from mrc._operation import wait_any
from mrc.torch._message import Message
from mrc.torch._staging import check_dense
from mrc.torch._table import MessageTable
from mrc.torch._watcher import Watcher

MAX_ANY_SOURCE = 256


class PointToPoint:
    def __init__(self, comm: Communicator) -> None:
        self._comm = comm
        self._table = MessageTable()
        self._watcher = Watcher()
        self._unmatched: list[tuple[int, threading.Event]] = []

    def send(self, tensor: torch.Tensor, rank: int, tag: int) -> Message:
        return self._post(self._message(f"send to {self._name(rank)}", tensor, tag, None), rank)

    def recv(self, tensor: torch.Tensor, rank: int, tag: int) -> Message:
        action, key = f"recv from {self._name(rank)}", self._key(tensor, rank, tag)
        return self._table.resume(key) or self._post(self._message(action, tensor, tag, key), rank)

    def recv_any(self, tensor: torch.Tensor, tag: int) -> Message:
        """A thread finds the sender, whose large message would otherwise wait for this rank to wait."""
        key = self._key(tensor, None, tag)
        if earlier := self._table.resume(key):
            return earlier
        message = self._message("recv from any rank", tensor, tag, key)
        with self._table.lock:
            self._unmatched = [entry for entry in self._unmatched if not entry[1].is_set()]
            if len(self._unmatched) == MAX_ANY_SOURCE:
                raise Error(f"{MAX_ANY_SOURCE} receives from any rank are already waiting for a sender")
            ahead = [posted for other_tag, posted in self._unmatched if other_tag == tag]
            self._unmatched.append((tag, message.posted))
            self._table.update(message)

        def match() -> None:
            for posted in reversed(ahead):
                posted.wait()
            try:
                self._match(message)
            except (Error, TimeoutError) as error:
                traceback.clear_frames(error.__traceback__)  # a cycle, which would keep the tensor
                message.fail(error)

        threading.Thread(target=match, name="mrc-any-source", daemon=True).start()
        return message

    def sweep(self) -> None:
        self._table.sweep()

    def finish(self) -> None:
        """Waits for a late rank as a collective does, but not so long for one that is closing too."""
        comm, monitor = self._comm, self._comm.monitor
        stalls: dict[int, StallTimer] = {}
        with self._table.lock:
            self._table.reclaim()
            messages = list(self._table.unfinished)
        for message in messages:
            if message.given_up and not message.poll():
                self._table.drop(message)
                continue
            while not message.poll():
                peers = [message.peer] if message.peer >= 0 else list(comm.connections)
                if message.peer not in stalls:
                    stalls[message.peer] = StallTimer(comm.connections[peer] for peer in peers)
                timeout = monitor.close_timeout
                if all(map(monitor.is_closing, peers)):
                    timeout = min(timeout, comm.peer_timeout)
                if monitor.aborting or stalls[message.peer].seconds() >= timeout:
                    name = monitor.names[comm.rank]
                    text = f"{name} left the group without finishing {message._description}"
                    message.fail(ConnectionClosed(text))
                else:
                    message.pause(POLL_SECONDS)
                    monitor.poll()
        self._table.sweep()  # for a drop that found the lock taken

    def _name(self, rank: int) -> str:
        if self._comm.planner.check_rank(rank, "the peer") == self._comm.rank:
            raise ValueError(f"rank {rank} cannot send to or receive from itself")
        return self._comm.monitor.names[rank]

    def _key(self, tensor: torch.Tensor, rank: int | None, tag: int) -> Hashable:
        check_dense(tensor)
        return rank, tag, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()

    def _message(self, action: str, tensor: torch.Tensor, tag: int, key: Hashable) -> Message:
        self._comm.check_usable()
        self._table.sweep_if_grown()
        description, wire_tag = f"{action} with tag {tag}", tags.point_to_point(tag)
        return Message(self._comm, self._table, self._watcher, description, tensor, wire_tag, key)

    def _post(self, message: Message, rank: int) -> Message:
        with self._table.lock:
            self._table.reclaim()
            message.post(rank)
        return message

    def _match(self, message: Message) -> None:
        """A rank that has gone may have had nothing more to send, unless some message has failed by it."""
        monitor, candidates = self._comm.monitor, list(self._comm.connections)
        lost: PeerLost | None = None
        while candidates:
            if (rank := self._first_ready(message, candidates, lost is not None)) is None:
                return
            try:
                with self._table.lock:  # which keeps other receives from the message
                    self._table.reclaim()
                    if not message._done and self._holds_message(rank, message.tag):
                        message.post(rank)
                        return
            except (ConnectionClosed, PeerLost) as error:
                cause = monitor.explain(rank, error, "recv from any rank")
                if monitor.failure:
                    raise cause from error
                lost = lost or (cause if isinstance(cause, PeerLost) else None)
                candidates.remove(rank)
        raise lost or ConnectionClosed("no other rank is left in the group to receive from")

    def _probe(self, rank: int, tag: int) -> Transfer[int]:
        """A receive with no room. A message fails it and stays, or if empty goes back on `cancel`."""
        return self._comm.connections[rank].recv(into=bytearray(), tag=tag)

    def _first_ready(self, message: Message, ranks: list[int], any_lost: bool) -> int | None:
        """A rank that has sent a message or has gone. None if `message` has been withdrawn."""
        monitor = self._comm.monitor
        probes: dict[int, Transfer[int]] = {}
        try:
            probes.update((rank, self._probe(rank, message.tag)) for rank in ranks)
            while message.own_probes(list(probes.values())):
                with contextlib.suppress(TimeoutError):
                    wait_any(list(probes.values()), POLL_SECONDS if any_lost else None)
                    return next(rank for rank, probe in probes.items() if probe.done())
                if failure := monitor.poll() or monitor.lost_peer:
                    raise copy.copy(failure)
            return None
        finally:
            for probe in probes.values():
                probe.cancel()

    def _holds_message(self, rank: int, tag: int) -> bool:
        """Raises if the connection has ended without one."""
        probe = self._probe(rank, tag)
        found = probe.done()
        if not probe.cancel():
            with contextlib.suppress(BufferTooSmall):
                probe.wait()
        return found
