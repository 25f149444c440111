"""What ranks tell each other through torch's store, which may still hold what earlier attempts left."""

import contextlib
import json
import secrets
import time
from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from mrc._collectives import Deadline
from mrc._errors import ConnectError
from mrc._transport import generate_key

T = TypeVar("T")

_KEY = "mrc/key"
_ATTEMPT = "mrc/attempt"
_LAST_ROUND = 1
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.05
_NAMES_SHOWN = 8


def _root(store: Store) -> Store:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store


def host_of(store: Store) -> str | None:
    """Where the ranks meet, unless that is in a file or in a store of the program's own."""
    root = _root(store)
    return root.host if isinstance(root, TCPStore) else None


def job_key(store: Store) -> str:
    """The first rank to ask makes it, atomically, and it lasts as long as the store.

    It is outside every group's prefix, because a process's groups share an endpoint, which has one key.
    """
    return _root(store).compare_set(_KEY, "", generate_key()).decode()


class Superseded(Exception):
    """Rank 0 has left the attempt that this rank was in."""


class Attempt:
    """Two rounds in which every rank learns a value from each, by way of rank 0.

    Rank 0 draws its name at random, and all its keys are under that name. It is over once its last round is.
    So a rank may follow a dead rank 0 through the first round, but what it gets from the last is fresh.
    """

    def __init__(self, store: Store, rank: int, names: list[str], deadline: Deadline) -> None:
        self._store, self._rank, self._names, self._deadline = store, rank, names, deadline
        self._round = -1
        if rank == 0:
            self.name = secrets.token_hex(8)
            store.set(_ATTEMPT, self.name)
        else:
            self.name = self._poll(self._open_attempt, lambda: names[:1])

    def exchange(self, value: object) -> list[Any]:
        self._round += 1
        assert self._round <= _LAST_ROUND
        self._store.set(self._key(self._round, self._rank), json.dumps(value))
        if self._rank == 0:
            table = b"[%b]" % b",".join(self._poll(self._values, self._missing))
            self._store.set(self._key(self._round, "all"), table.decode())
        else:
            table = self._poll(self._table, self._missing)
        return list(json.loads(table))

    def finish(self, value: object, deadline: Deadline) -> None:
        """Gives `value` in every round that is left."""
        self._deadline = deadline
        while self._round < _LAST_ROUND:
            self.exchange(value)

    def leave(self) -> None:
        """Takes back this rank's address, or rank 0's invitation. The store's host may have gone already."""
        with contextlib.suppress(RuntimeError):
            self._store.set(_ATTEMPT if self._rank == 0 else self._key(_LAST_ROUND, self._rank), "")

    def _key(self, round_: int, part: int | str) -> str:
        return f"mrc/{self.name}/{round_}/{part}"

    def _read(self, key: str) -> bytes:
        return self._store.get(key) if self._store.check([key]) else b""

    def _open_attempt(self) -> str | None:
        self.name = self._read(_ATTEMPT).decode()
        return self.name if self.name and not self._store.check([self._key(_LAST_ROUND, "all")]) else None

    def _values(self) -> list[bytes] | None:
        keys = [self._key(self._round, rank) for rank in range(len(self._names))]
        values = self._store.multi_get(keys) if self._store.check(keys) else None
        return values if values and all(values) else None

    def _table(self) -> bytes | None:
        current = self._read(_ATTEMPT).decode()  # first, since rank 0 may publish the table and then leave
        table = self._read(self._key(self._round, "all"))
        if not table and current not in (self.name, ""):
            raise Superseded
        return table or None

    def _missing(self) -> list[str]:
        absent = [
            name for rank, name in enumerate(self._names) if not self._read(self._key(self._round, rank))
        ]
        return absent or self._names[:1]

    def _poll(self, look: Callable[[], T | None], awaited: Callable[[], list[str]]) -> T:
        """The store's own wait ignores Ctrl-C."""
        started = time.monotonic()
        while (found := look()) is None:
            if self._deadline.passed():
                raise ConnectError(
                    f"{listed(awaited())} did not join the group within {self._deadline.timeout:g} s"
                )
            pause = (time.monotonic() - started) / 8
            time.sleep(min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
        return found


def listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
