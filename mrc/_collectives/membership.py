"""The library's handle on one rank's part of a group."""

import math
from collections.abc import Sequence
from typing import Any

from mrc import Connection, Endpoint
from mrc._collectives import records
from mrc._collectives.native import OK, PENDING, check, encode, failure, status_of
from mrc._collectives.timers import Deadline
from mrc._errors import ConnectError, ConnectionClosed, PeerLost
from mrc._transport import SLICE_NS, connection_of, ffi, lib, owning, slices


class Membership:
    """Starts joining. `members` has each rank's address, and what is equal for the ranks of one host."""

    def __init__(
        self, endpoint: Endpoint, context: Any, identity: int, rank: int, members: Sequence[tuple[str, str]]
    ) -> None:
        texts = [[ffi.new("char[]", encode(text)) for text in member] for member in members]
        made = ffi.new("mrc_group **")
        check(lib.mrc_group_create(context, identity, rank, texts, len(texts), 0, made))
        self.pointer = owning(made[0], lib.mrc_group_release)
        self.rank, self.size = rank, len(members)
        self.peers = [peer for peer in range(self.size) if peer != rank]
        self.connections: dict[int, Connection] = {}  # those that messages have needed so far
        self._endpoint = endpoint

    def wait_until_joined(self, deadline: Deadline) -> None:
        """A failure here is the group's."""
        for wait_ns in slices(deadline.left()):
            if check(lib.mrc_group_wait(self.pointer, 0, wait_ns)) == OK:
                return
        if awaited := self.ranks_in(lib.MRC_RANK_AWAITED):
            self.fail(
                ConnectError(
                    f"{records.name_ranks(awaited)} did not connect to rank {self.rank} "
                    f"at {self._endpoint.address} within {deadline.timeout:g} s"
                )
            )
        check(lib.mrc_group_wait(self.pointer, 0, lib.MRC_FOREVER))

    def ranks_in(self, *states: int) -> list[int]:
        return [peer for peer in self.peers if lib.mrc_group_get_rank_state(self.pointer, peer) in states]

    def is_closing(self, rank: int) -> bool:
        """Whether it will post no more messages."""
        return bool(check(lib.mrc_group_get_rank_state(self.pointer, rank)) >= lib.MRC_RANK_CLOSING)

    def set_names(self, names: Sequence[str]) -> None:
        for rank, name in enumerate(names):
            check(lib.mrc_group_set_name(self.pointer, rank, encode(name)))

    def connect(self, rank: int, timeout: float = math.inf) -> Connection | None:
        """The connection for messages, or None while it is being made. Raises if it cannot be."""
        if rank not in self.connections:
            made = ffi.new("mrc_connection **")
            if all(
                check(lib.mrc_group_connect(self.pointer, rank, wait_ns, made)) == PENDING
                for wait_ns in slices(timeout)
            ):
                return None
            self.connections.setdefault(rank, connection_of(self._endpoint, made[0], lender=self.pointer))
        return self.connections[rank]

    def failure(self) -> Exception | None:
        return failure(status) if (status := lib.mrc_group_get_failure(self.pointer)) else None

    def fail(self, error: Exception) -> None:
        """Only the first failure is kept. No transfer has a buffer when this returns."""
        check(lib.mrc_group_fail(self.pointer, status_of(error), encode(error)))

    def explain(self, rank: int, error: Exception, during: str) -> Exception:
        """The cause of an error on the connection to `rank`, which may only have left because another did."""
        if isinstance(error, PeerLost | ConnectionClosed):
            status = lib.mrc_group_explain(self.pointer, rank, encode(during))
            if status != lib.MRC_E_INVALID:
                return failure(status)
        return self.failure() or type(error)(f"{during} failed: {error}")

    def announce_loss(self, error: PeerLost) -> None:
        """To the others, a rank that has gone may just have finished."""
        lib.mrc_group_announce_loss(self.pointer, encode(error))

    def loss(self) -> Exception | None:
        return failure(status) if (status := lib.mrc_group_get_loss(self.pointer)) else None

    def stats(self) -> Any:
        stats = ffi.new("struct mrc_group_stats *")
        check(lib.mrc_group_get_stats(self.pointer, stats, ffi.sizeof(stats[0])))
        return stats

    def drain(self, timeout: float) -> None:
        lib.mrc_group_drain(self.pointer, int(min(timeout, 1e9) * 1e9))

    def close(self) -> None:
        """Its failures are for `failure` to tell."""
        while lib.mrc_group_close(self.pointer, SLICE_NS) == PENDING:
            pass

    def abort(self) -> None:
        self.drain(0)
        self.close()
