"""Makes a group from another: without the ranks that have gone, or with processes that have asked to join.

Survivors meet at the lowest rank that answers, which finds out what has become of those that do not come.
They know each other by the job's name and their address records, so they also meet if only some had joined
the latest group.
"""

import contextlib
import secrets
import time

from mrc._collectives import records, tags
from mrc._collectives.best_effort import close_quietly, send_quietly
from mrc._collectives.contact import Contact
from mrc._collectives.launch import MAX_RANKS, confining_loopback
from mrc._collectives.rendezvous import REPLY_SECONDS, Roster, read_roster, write_refusal, write_roster
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._collectives.timers import Deadline
from mrc._collectives.tunnel import host_of
from mrc._errors import ConnectError, ConnectionClosed, Error, PeerLost
from mrc._transport import lib

JOINING = "join"

_SUSPECT_SECONDS = 0.3  # for a rank that was lost to answer after all
_PROBE_AFTER_SECONDS = 0.05  # most ranks will have come by then
_POLL_SECONDS = 0.005
_MAX_WAITING = 2 * MAX_RANKS
# A dial that ends so proves that the rank's endpoint is no more.
_DEAD = (lib.MRC_END_UNREACHABLE, lib.MRC_END_WRONG_ENDPOINT, lib.MRC_END_NOT_LISTENING)


def _is_confined(card: str) -> bool:
    return loopback_of(records.decode(card.encode(), address=str)["address"]) is not None


def loopback_of(address: str) -> str | None:
    """An endpoint's address lists loopback first only if it has nothing else."""
    return confining_loopback(host_of(address.partition("#")[0].split(",")[0]), 1)


class Lobby:
    """The processes that have dialled this rank, and wait for an answer."""

    def __init__(self, shared: SharedEndpoint) -> None:
        self._context = shared.context
        self._waiting: dict[tuple[str, str], Contact] = {}  # by purpose and address record

    def waiting(self, purpose: str, timeout: float = 0) -> dict[str, Contact]:
        while guest := self._context.accept(timeout, purpose=str, card=str):
            key, timeout = (guest.greeting["purpose"], guest.greeting["card"]), 0
            if key in self._waiting or len(self._waiting) == _MAX_WAITING:
                self._waiting.pop(
                    key if key in self._waiting else next(iter(self._waiting))
                ).connection.abort()
            self._waiting[key] = guest
        self._waiting = {key: guest for key, guest in self._waiting.items() if not guest.has_ended()}
        return {card: guest for (wanted, card), guest in self._waiting.items() if wanted == purpose}

    def applicants(self, own: str) -> list[str]:
        """One that listens only on loopback is turned away, unless the group does too."""
        cards = list(self.waiting(JOINING))
        confined = [card for card in cards if _is_confined(card) and not _is_confined(own)]
        cause = "the group is not confined to loopback; join it at `group.address`, or name the interfaces"
        if confined:
            self.answer(JOINING, confined, write_refusal(cause))
        return [card for card in cards if card not in confined]

    def answer(self, purpose: str, cards: list[str], reply: bytes) -> None:
        """Each guest closes its connection once it has read the reply."""
        guests = [self._waiting.pop((purpose, card), None) for card in cards]
        send_quietly([guest.connection for guest in guests if guest], reply, tags.GREETING, REPLY_SECONDS)


class _Probe:
    """Keeps a connection to a rank for as long as it can be dialled."""

    def __init__(self, shared: SharedEndpoint, address: str, suspect: bool) -> None:
        self._shared, self._address = shared, address
        self._dial(suspect)

    def _dial(self, suspect: bool) -> None:
        timeout = _SUSPECT_SECONDS if suspect else self._shared.peer_timeout
        self.contact = Contact.dial(self._shared.endpoint, self._address, timeout)

    def is_gone(self) -> bool:
        info = self.contact.info()
        if info.close_reason and info.established:
            self._dial(suspect=True)
        return bool(info.close_reason and not info.established)

    def is_dead(self) -> bool:
        """A rank that is gone otherwise may be running where this one cannot hear it."""
        return self.contact.info().close_reason in _DEAD


class Survivors:
    """One rank's attempt to meet the others. `suspects` are the ranks that it takes to be lost."""

    def __init__(
        self, shared: SharedEndpoint, lobby: Lobby, roster: Roster, suspects: list[int], deadline: Deadline
    ) -> None:
        self._shared, self._lobby, self._roster, self._deadline = shared, lobby, roster, deadline
        self._suspects = suspects
        self._purpose = f"shrink {roster.job}"
        self._probes: dict[int, _Probe] = {}

    def meet(self, min_size: int | None) -> Roster:
        try:
            for candidate in range(self._roster.rank):
                # Several at once after the first, since a host's ranks are often lost together.
                for rank in range(candidate, min(2 * candidate + 1, self._roster.rank)):
                    self._probe(rank)
                if roster := self._follow(candidate):
                    return roster
            return self._lead(min_size)
        finally:
            for probe in self._probes.values():
                probe.contact.connection.abort()

    def _probe(self, rank: int) -> _Probe:
        if rank not in self._probes:
            address = self._shared.address_in(self._roster.cards[rank].encode(), self._roster.tunnel)
            self._probes[rank] = _Probe(self._shared, address, rank in self._suspects)
        return self._probes[rank]

    def _follow(self, leader: int) -> Roster | None:
        probe, roster = self._probe(leader), self._roster
        while not probe.is_gone():
            connection = probe.contact.connection
            try:
                connection.send(records.encode(purpose=self._purpose, card=roster.own), tag=tags.GREETING)
                reply = connection.recv(tag=tags.GREETING).wait(self._deadline.left())
            except TimeoutError:
                raise ConnectError(
                    f"rank {leader} did not gather the survivors within {self._deadline.timeout:g} s; "
                    f"one is late, or they have gone on without rank {roster.rank}"
                ) from None
            except Error:
                continue
            close_quietly(connection)
            return read_roster(reply, roster.own, roster.tunnel)
        return None

    def _gather(self) -> list[str]:
        cards, probing = self._roster.cards, Deadline(_PROBE_AFTER_SECONDS)
        for rank in self._suspects:
            self._probe(rank)
        while True:
            present = {self._roster.own, *self._lobby.waiting(self._purpose, _POLL_SECONDS)}
            absent = [rank for rank, card in enumerate(cards) if card not in present]
            awaited = [
                rank
                for rank in absent
                if not ((rank in self._probes or probing.passed()) and self._probe(rank).is_gone())
            ]
            if not awaited:
                return [card for card in cards if card in present]
            if self._deadline.passed():
                raise ConnectError(
                    f"{records.name_ranks(awaited)} did not call shrink() within {self._deadline.timeout:g} s"
                )

    def _check_quorum(self, survivors: list[str], min_size: int | None) -> None:
        """Of two parts of a divided network, only one may go on."""
        cards, kept = self._roster.cards, set(survivors)
        silent = [
            rank for rank, card in enumerate(cards) if card not in kept and not self._probes[rank].is_dead()
        ]
        if min_size is not None and len(survivors) < min_size:
            raise ConnectError(
                f"only {len(survivors)} of {len(cards)} ranks are left, and min_size is {min_size}"
            )
        if min_size is None and silent and (len(survivors), silent[0]) < (len(silent), self._roster.rank):
            raise ConnectError(
                f"only {len(survivors)} of {len(cards)} ranks are left, and {records.name_ranks(silent)} "
                "may be cut off rather than dead, and going on too; shrink(min_size=1) takes that risk"
            )

    def _lead(self, min_size: int | None) -> Roster:
        try:
            survivors = self._gather()
            self._check_quorum(survivors, min_size)
        except ConnectError as error:
            self._refuse(str(error))
            raise
        roster = self._roster._replace(group=secrets.token_hex(8), cards=survivors)
        self._lobby.answer(self._purpose, survivors, write_roster(roster))
        return roster

    def _refuse(self, cause: str) -> None:
        self._lobby.answer(self._purpose, list(self._lobby.waiting(self._purpose)), write_refusal(cause))


def apply(shared: SharedEndpoint, address: str, deadline: Deadline) -> Roster:
    """Asks the rank at `address` for a place, and waits until its group grows."""
    while True:
        connection = shared.endpoint.connect(address, max(deadline.left(), 0.1), retry=True)
        tunnel = shared.tunnel_to(host_of(connection.peer))
        own = shared.address_record(tunnel).decode()
        try:
            with contextlib.suppress(ConnectionClosed, PeerLost):
                connection.send(records.encode(purpose=JOINING, card=own), tag=tags.GREETING)
                reply = connection.recv(tag=tags.GREETING).wait(deadline.left())
                close_quietly(connection)
                return read_roster(reply, own, tunnel)
        except TimeoutError:
            raise ConnectError(
                f"the group at {connection.peer} did not call grow() within {deadline.timeout:g} s"
            ) from None
        finally:
            connection.abort()
        time.sleep(_POLL_SECONDS)
