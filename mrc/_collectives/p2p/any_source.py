"""Finds the sender for a receive from any rank."""

import contextlib
import threading
import time
import traceback
from typing import Any

from mrc import BufferTooSmall, Transfer
from mrc._collectives.communicator import Communicator
from mrc._collectives.p2p.message import Message
from mrc._collectives.p2p.table import MessageTable
from mrc._collectives.timers import POLL_SECONDS
from mrc._errors import ConnectionClosed, Error, PeerLost
from mrc._transport import wait_any

MAX_ANY_SOURCE = 256
_CONNECTING_SECONDS = 0.002


class AnySource:
    """Receives with one tag are matched in the order that they were added."""

    def __init__(self, comm: Communicator, table: MessageTable) -> None:
        self._comm = comm
        self._table = table
        self._unmatched: list[tuple[int, threading.Event]] = []

    def add(self, message: Message[Any]) -> None:
        """A thread finds the sender, whose large message would otherwise wait for this rank to wait."""
        with self._table.lock:
            self._unmatched = [entry for entry in self._unmatched if not entry[1].is_set()]
            if len(self._unmatched) == MAX_ANY_SOURCE:
                raise Error(f"{MAX_ANY_SOURCE} receives from any rank are already waiting for a sender")
            ahead = [posted for tag, posted in self._unmatched if tag == message.tag]
            self._unmatched.append((message.tag, message.posted))
            self._table.update(message)

        def match() -> None:
            for posted in reversed(ahead):
                posted.wait()
            try:
                self._match(message)
            except (Error, TimeoutError) as error:
                traceback.clear_frames(error.__traceback__)  # a cycle, which would keep the payload
                message.fail(error)

        threading.Thread(target=match, name="mrc-any-source", daemon=True).start()

    def _match(self, message: Message[Any]) -> None:
        """A rank that has gone may have had nothing more to send, unless some message has failed by it."""
        membership = self._comm.membership
        candidates = list(membership.peers)
        lost: PeerLost | None = None
        while candidates:
            if (rank := self._first_ready(message, candidates, lost is not None)) is None:
                return
            try:
                with self._table.lock:  # which keeps other receives from the message
                    self._table.reclaim()
                    if not message.finished and self._holds_message(rank, message.tag):
                        message.post(rank)
                        return
            except (ConnectionClosed, PeerLost) as error:
                cause = membership.explain(rank, error, "recv from any rank")
                if membership.failure():
                    raise cause from error
                lost = lost or (cause if isinstance(cause, PeerLost) else None)
                candidates.remove(rank)
        raise lost or ConnectionClosed("no other rank is left in the group to receive from")

    def _probe(self, rank: int, tag: int) -> Transfer[int]:
        """A receive with no room. A message fails it and stays, or if empty goes back on `cancel`."""
        connection = self._comm.membership.connect(rank)
        assert connection is not None
        return connection.recv(into=bytearray(), tag=tag)

    def _first_ready(self, message: Message[Any], ranks: list[int], any_lost: bool) -> int | None:
        """A rank that has sent a message or has gone. None if `message` has been withdrawn."""
        membership = self._comm.membership
        probes: dict[int, Transfer[int]] = {}
        try:
            while True:
                for rank in ranks:
                    try:
                        if rank not in probes and membership.connect(rank, 0) is not None:
                            probes[rank] = self._probe(rank, message.tag)
                    except (ConnectionClosed, PeerLost):
                        return rank
                if not message.own_probes(list(probes.values())):
                    break
                timeout = (
                    _CONNECTING_SECONDS if len(probes) < len(ranks) else POLL_SECONDS if any_lost else None
                )
                with contextlib.suppress(TimeoutError):
                    if probes:
                        wait_any(list(probes.values()), timeout)
                        return next(rank for rank, probe in probes.items() if probe.done())
                    time.sleep(_CONNECTING_SECONDS)
                if any_lost and (failure := membership.failure() or membership.loss()):
                    raise failure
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
