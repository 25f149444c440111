"""The handle on one send or receive."""

import contextlib
import copy
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

from mrc import BufferTooSmall, Transfer
from mrc._collectives.buffers import Bytes
from mrc._collectives.communicator import Communicator
from mrc._collectives.failures import Failure
from mrc._collectives.handle import Handle
from mrc._collectives.p2p.table import MessageTable
from mrc._collectives.p2p.watcher import Watcher
from mrc._collectives.timers import POLL_SECONDS, Deadline
from mrc._errors import Error, PeerLost
from mrc._transport import Timeout, wait_any

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Payload(Protocol[T_co]):
    """The caller's memory for one message, which may have to go through a bounce buffer."""

    def result(self) -> T_co:
        """What a wait returns."""

    def key(self) -> Hashable:
        """Equal for the same memory, so that a receive that is tried again can be recognised."""

    def load(self, *, writable: bool) -> Bytes:
        """The bytes to send, or to receive into, with their present contents."""

    def store(self) -> None:
        """Makes what was received show in the caller's memory."""


class Message(Handle[T]):
    """Whoever first finds its transfer finished completes it. Only a receive has a `key`."""

    def __init__(
        self,
        comm: Communicator,
        table: MessageTable,
        watcher: Watcher,
        description: str,
        payload: Payload[T],
        tag: int,
        key: Hashable = None,
    ) -> None:
        super().__init__(description, payload.result())
        self.tag = tag
        self.key = key
        self.peer = -1
        self.queue: tuple[int, int] | None = None  # the peer and tag whose messages a posted receive takes
        self.transfer: Transfer[Any] | None = None
        self.posted = threading.Event()
        self.owner = 0  # identifies the latest wrapper, the only one that may `drop` it
        self.given_up = False  # a receive whose latest wait timed out or was interrupted
        self._comm = comm
        self._table = table
        self._watcher = watcher
        self._timeout = comm.timeout
        self._payload: Payload[T] | None = payload
        self._data: Bytes | None = payload.load(writable=key is not None)
        self._nbytes = len(self._data)
        self._probes: Sequence[Transfer[Any]] = ()

    @property
    def finished(self) -> bool:
        """As of the last poll. Unlike `done`, it takes no lock."""
        return self._done

    def own_probes(self, probes: Sequence[Transfer[Any]]) -> bool:
        """Has them cancelled if the message fails. False if it already has."""
        with self._table.lock:
            self._probes = probes
            return not self._done

    def fail(self, error: Exception) -> None:
        """Unless it has finished. It stops writing first; a send stops reading by ending its connection."""
        with self._table.lock:
            self._table.reclaim()
            if not self.collect():
                if self.key is None:
                    self._comm.membership.connections[self.peer].abort()
                self.cancel_transfers()
                self._complete(error)

    def drop(self) -> None:
        """Nobody can wait for it any more. If it was given up, its message is for the next receive."""
        self._table.drop(self)

    def done(self) -> bool:
        if self.poll() and self.given_up:
            self._set_given_up(False)
        return self._done

    def poll(self) -> bool:
        """Like `done`, but the program does not learn the answer."""
        if not self._done and (transfer := self.transfer) is not None and transfer.done():
            with self._table.lock:
                self._table.reclaim()
                self.collect()
        return self._done

    def wait(self, timeout: Timeout = None) -> T:
        """Without a timeout of its own it has the group's, which fails the group as a collective's does."""
        deadline = Deadline(self._timeout if timeout is None else timeout)
        try:
            while not self.done():
                if not deadline.passed():
                    self.pause(deadline.left(POLL_SECONDS))
                    continue
                name = self._comm.names[self._comm.rank]
                text = f"{name} reached its timeout of {deadline.timeout:g} s in {self.description}"
                if timeout is not None:
                    raise TimeoutError(text)
                self._comm.fail(TimeoutError(text))
                self.fail(TimeoutError(text))
        except BaseException as error:
            self._set_given_up(self.key is not None)
            # A sweep may have collected it at the last moment, and then it cannot go to another receive.
            if not (isinstance(error, TimeoutError) and self._done and self.done()):
                raise
        return self._outcome()

    def pause(self, timeout: float) -> None:
        """Until it may have finished."""
        if (transfer := self.transfer) is None:
            self.posted.wait(timeout)
        else:
            with contextlib.suppress(TimeoutError):
                wait_any([transfer], timeout)

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        self._watcher.add(self, callback)

    def _set_given_up(self, given_up: bool) -> None:
        with self._table.lock:
            self.given_up = given_up
            self._table.update(self)

    # The rest need the table's lock.

    def post(self, peer: int) -> None:
        self.peer = peer
        self._table.move_to_end(self)
        try:
            connection = self._comm.membership.connect(peer)
            assert connection is not None
            if self.key is None:
                self.transfer = connection.send(self._data, tag=self.tag)
            else:
                self.queue = peer, self.tag
                self.transfer = connection.recv(into=self._data, tag=self.tag)
        except Error as error:
            self._complete(self._comm.membership.explain(peer, error, self.description))
        self.posted.set()

    def cancel_transfers(self) -> None:
        """Stops receiving, and hands back any message that it had begun to take."""
        for transfer in (*self._probes, self.transfer):
            if transfer is not None:
                transfer.cancel()

    def withdraw(self) -> None:
        """Ends a receive that the program has given up, which is no loss."""
        self.given_up = False
        if not self._done:
            self.cancel_transfers()
            self._finish(Error(f"{self.description} was withdrawn"))
        self._table.update(self)

    def collect(self) -> bool:
        if self._done or self.transfer is None or not self.transfer.done():
            return self._done
        try:
            nbytes = self.transfer.wait()
        except BufferTooSmall as error:
            sender = self._comm.names[self.peer]
            text = f"{sender} sent {error.nbytes} bytes, but {self.description} has room for {self._nbytes}"
            self._complete(Error(text), persistent=False)
        except Error as error:
            self._complete(self._comm.membership.explain(self.peer, error, self.description))
        else:
            if nbytes:  # a shorter message fills the start of the buffer, as with Gloo
                assert self._payload is not None
                self._payload.store()
            self._complete(None)
        return True

    def _complete(self, error: Exception | None, *, persistent: bool = True) -> None:
        comm, error = self._comm, copy.copy(error)
        if isinstance(error, PeerLost):
            comm.membership.announce_loss(error)
        if error is None:
            self._finish()
        elif persistent and comm.membership.failure() is not None:
            self._finish(error, comm.record_failure())
        else:
            self._finish(error, comm.failures.record((self.peer, persistent), error, persistent=persistent))
        self._table.update(self)

    def _finish(self, error: Exception | None = None, failure: Failure | None = None) -> None:
        self.transfer, self._data, self._probes, self._payload = None, None, (), None
        super()._finish(error, failure)
        self.posted.set()
