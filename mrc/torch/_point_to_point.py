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
from mrc._collectives.endings import Stall
from mrc._collectives.team import Team
from mrc._errors import ConnectionClosed, Error, PeerLost
from mrc._operation import wait_any
from mrc.torch._ledger import Ledger
from mrc.torch._message import Message
from mrc.torch._staging import check_dense
from mrc.torch._watcher import Watcher

MAX_ANY_SOURCE = 256


class PointToPoint:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._ledger = Ledger()
        self._watcher = Watcher()
        self._unmatched: list[tuple[int, threading.Event]] = []

    def send(self, tensor: torch.Tensor, rank: int, tag: int) -> Message:
        return self._post(self._message(f"send to {self._name(rank)}", tensor, tag, None), rank)

    def recv(self, tensor: torch.Tensor, rank: int, tag: int) -> Message:
        action, key = f"recv from {self._name(rank)}", self._key(tensor, rank, tag)
        return self._ledger.resume(key) or self._post(self._message(action, tensor, tag, key), rank)

    def recv_any(self, tensor: torch.Tensor, tag: int) -> Message:
        """A thread finds the sender, whose large message would otherwise wait for this rank to wait."""
        key = self._key(tensor, None, tag)
        if earlier := self._ledger.resume(key):
            return earlier
        message = self._message("recv from any rank", tensor, tag, key)
        with self._ledger.lock:
            self._unmatched = [entry for entry in self._unmatched if not entry[1].is_set()]
            if len(self._unmatched) == MAX_ANY_SOURCE:
                raise Error(f"{MAX_ANY_SOURCE} receives from any rank are already waiting for a sender")
            ahead = [posted for other_tag, posted in self._unmatched if other_tag == tag]
            self._unmatched.append((tag, message.posted))
            self._ledger.update(message)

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
        self._ledger.sweep()

    def finish(self) -> None:
        """Waits for a late rank as a collective does, but not so long for one that is closing too."""
        team, monitor = self._team, self._team.monitor
        stalls: dict[int, Stall] = {}
        with self._ledger.lock:
            self._ledger.reclaim()
            messages = list(self._ledger.unfinished)
        for message in messages:
            if message.given_up and not message.poll():
                self._ledger.drop(message)
                continue
            while not message.poll():
                peers = [message.peer] if message.peer >= 0 else list(team.connections)
                if message.peer not in stalls:
                    stalls[message.peer] = Stall(team.connections[peer] for peer in peers)
                patience = monitor.patience
                if all(map(monitor.is_closing, peers)):
                    patience = min(patience, team.peer_timeout)
                if monitor.leaving or stalls[message.peer].seconds() >= patience:
                    name = monitor.names[team.rank]
                    text = f"{name} left the group without finishing {message._description}"
                    message.fail(ConnectionClosed(text))
                else:
                    message.pause(POLL_SECONDS)
                    monitor.poll()
        self._ledger.sweep()  # for a drop that found the lock taken

    def _name(self, rank: int) -> str:
        if self._team.planner.check_rank(rank, "the peer") == self._team.rank:
            raise ValueError(f"rank {rank} cannot send to or receive from itself")
        return self._team.monitor.names[rank]

    def _key(self, tensor: torch.Tensor, rank: int | None, tag: int) -> Hashable:
        check_dense(tensor)
        return rank, tag, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()

    def _message(self, action: str, tensor: torch.Tensor, tag: int, key: Hashable) -> Message:
        self._team.check_usable()
        self._ledger.sweep_if_grown()
        description, wire_tag = f"{action} with tag {tag}", tags.point_to_point(tag)
        return Message(self._team, self._ledger, self._watcher, description, tensor, wire_tag, key)

    def _post(self, message: Message, rank: int) -> Message:
        with self._ledger.lock:
            self._ledger.reclaim()
            message.post(rank)
        return message

    def _match(self, message: Message) -> None:
        """A rank that has gone may have had nothing more to send, unless some message has failed by it."""
        monitor, candidates = self._team.monitor, list(self._team.connections)
        lost: PeerLost | None = None
        while candidates:
            if (rank := self._first_to_stir(message, candidates, lost is not None)) is None:
                return
            try:
                with self._ledger.lock:  # which keeps other receives from the message
                    self._ledger.reclaim()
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
        return self._team.connections[rank].recv(into=bytearray(), tag=tag)

    def _first_to_stir(self, message: Message, ranks: list[int], suspicious: bool) -> int | None:
        """A rank that has sent a message or has gone. None if `message` has been withdrawn."""
        monitor = self._team.monitor
        probes: dict[int, Transfer[int]] = {}
        try:
            probes.update((rank, self._probe(rank, message.tag)) for rank in ranks)
            while message.own_probes(list(probes.values())):
                with contextlib.suppress(TimeoutError):
                    wait_any(list(probes.values()), POLL_SECONDS if suspicious else None)
                    return next(rank for rank, probe in probes.items() if probe.done())
                if failure := monitor.poll() or monitor.casualty:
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
