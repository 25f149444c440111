"""Connects the ranks of a process group through torch's store."""

import contextlib
import socket
import time
from collections.abc import Iterator
from typing import Any

from torch._C._distributed_c10d import Store

from mrc._collectives import Communicator, Deadline
from mrc._errors import ConnectError, Error
from mrc._util.text import printable
from mrc.torch._endpoints import Settings
from mrc.torch._members import Members
from mrc.torch._options import Options
from mrc.torch._store import Attempt, Superseded, listed

_REFUSAL_SECONDS = 0.5  # for the others to read the cause, before a rank that hosts the store exits
_TELLING_SECONDS = 5.0
_MAX_TEXT = 500


def join(
    store: Store, rank: int, names: list[str], timeout: float, options: Options
) -> tuple[Members, Communicator]:
    """Returns once every rank has joined, and so has no more use for the store, which rank 0 may host."""
    deadline = Deadline(timeout)
    while True:
        attempt = Attempt(store, rank, names, deadline)
        try:
            with contextlib.suppress(Superseded):
                return _join(attempt, store, rank, names, timeout, options)
        except BaseException:
            attempt.leave()
            raise


def _join(
    attempt: Attempt, store: Store, rank: int, names: list[str], timeout: float, options: Options
) -> tuple[Members, Communicator]:
    with _telling_the_others(attempt):
        settings = Settings(options, store)
    # Rank 0 may reach the store on loopback while others come from afar, so it takes every rank's word.
    places = attempt.exchange([own := settings.loopback(len(names)), socket.gethostname()])
    with contextlib.ExitStack() as held:
        with _telling_the_others(attempt):
            shared = settings.acquire(own if all(place == places[0] for place in places) else None)
            held.callback(shared.release)
            card, tunnel = settings.card(shared)
        cards = attempt.exchange(card)
        if cause := refusal(cards, names):
            time.sleep(_REFUSAL_SECONDS)
            raise ConnectError(cause)
        members = Members(shared, tunnel, attempt.name, [each["address"] for each in cards], names)
        return members, members.connect(rank, timeout)


@contextlib.contextmanager
def _telling_the_others(attempt: Attempt) -> Iterator[None]:
    """Of a fault in this rank's settings. It waits only briefly for those that have yet to come."""
    try:
        yield
    except (Error, OSError, ValueError, TypeError) as error:
        with contextlib.suppress(ConnectError, Superseded):
            attempt.finish({"error": str(error)}, Deadline(_TELLING_SECONDS))
            time.sleep(_REFUSAL_SECONDS)
        raise


def refusal(cards: list[dict[str, Any]], names: list[str]) -> str | None:
    """Every rank has the same cards, so all of them refuse, and for the same reason."""
    if len(cards) != len(names):
        return f"the group has {len(names)} ranks here, but {len(cards)} on {names[0]}"
    for name, card in zip(names, cards, strict=True):
        if "error" in card:
            return f"{name} could not open its endpoint: {printable(card['error'], _MAX_TEXT)}"
    holders = [name for name, card in zip(names, cards, strict=True) if card["has_secret"]]
    if 0 < len(holders) < len(names):
        others = [name for name in names if name not in holders]
        return (
            f"there is a secret on {listed(holders)} but none on {listed(others)}; "
            "give every rank the same MRC_SECRET, or none of them"
        )
    for field, variables in ("key", "MRC_SECRET and MRC_PUBLIC"), ("encrypt", "MRC_ENCRYPT"):
        for name, card in zip(names, cards, strict=True):
            if card[field] != cards[0][field]:
                values = f"{cards[0][field]} on {names[0]} but {card[field]} on {name}"
                return f"`{field}` is {printable(values, _MAX_TEXT)}; compare {variables}"
    return None
