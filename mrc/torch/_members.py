"""The members of a group. Those who survive can connect again from it, with no store."""

import hashlib
import weakref
from collections.abc import Collection
from typing import Any, NamedTuple

from mrc._collectives import Communicator, Deadline, Lobby, Roster, SharedEndpoint, Survivors
from mrc._errors import ConnectionClosed
from mrc._transport import lib

_lobbies = weakref.WeakKeyDictionary[SharedEndpoint, Lobby]()


class Members(NamedTuple):
    shared: SharedEndpoint
    tunnel: Any
    name: str  # the same on every rank, and no other group's
    addresses: list[str]
    names: list[str]  # what errors call the ranks

    def connect(self, rank: int, timeout: float) -> Communicator:
        """Returns once every rank has."""
        if not self.shared.acquire():
            raise ConnectionClosed("the group is closed")
        records = [address.encode() for address in self.addresses]
        try:
            connections = self.shared.join(
                self.name, rank, len(records), records.__getitem__, Deadline(timeout), self.tunnel
            )
        except BaseException:
            self.shared.release()
            raise
        comm = Communicator(self.shared, rank, connections, self.names, timeout)
        try:
            comm.submit(comm.planner.barrier(), None, timeout).wait()
        except BaseException:
            comm.abort()
            raise
        return comm

    def roll_call(self, comm: Communicator, timeout: float, min_size: int | None) -> list[int]:
        """Agrees with the other survivors of `comm` on the ranks that have gone."""
        roster = Roster(self.name, self.name, self.addresses, self.addresses[comm.rank], self.tunnel)
        lobby = _lobbies.setdefault(self.shared, Lobby(self.shared))
        suspects = comm.membership.ranks_in(lib.MRC_RANK_LOST)
        present = set(Survivors(self.shared, lobby, roster, suspects, Deadline(timeout)).meet(min_size).cards)
        return [rank for rank, address in enumerate(self.addresses) if address not in present]

    def without(self, ranks: Collection[int], names: list[str]) -> "Members":
        addresses = [address for rank, address in enumerate(self.addresses) if rank not in ranks]
        return self._replace(name=digest(self.name, sorted(ranks)), addresses=addresses, names=names)


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def rank_names(global_ranks: Collection[int]) -> list[str]:
    """Errors call ranks by their global numbers, which are what launchers and logs show."""
    return [f"rank {rank}" for rank in global_ranks]
