"""A rank's latest collective calls, and how they differ from another rank's."""

import itertools
from collections import deque
from typing import Any, NamedTuple

from mrc._collectives import tags
from mrc._errors import Error
from mrc._util.records import checked
from mrc._util.text import printable

_REMEMBERED_CALLS = 4096
_REPORTED_CALLS = 8
_MAX_DESCRIPTION = 300


class Entry(NamedTuple):
    """One collective call. Numbers start at 1."""

    number: int
    tag: int
    description: str


def checked_entries(calls: Any) -> list[Entry]:
    """What a peer sent as its `History.latest`."""
    try:
        return [
            Entry(
                checked(int, number, "number"),
                checked(int, tag, "tag"),
                checked(str, text, "text", printable),
            )
            for number, tag, text in calls
        ]
    except (TypeError, ValueError):
        raise Error("a peer sent a malformed list of its calls") from None


class History:
    """`name` is what errors call this rank. Its owner does the locking."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._entries = deque([Entry(0, 0, "")], maxlen=_REMEMBERED_CALLS)

    def add(self, description: str) -> Entry:
        last = self._entries[-1]
        entry = Entry(last.number + 1, tags.collective(last.tag, description), description)
        self._entries.append(entry)
        return entry

    def latest(self) -> list[Entry]:
        """Few and short enough for one record."""
        latest = list(itertools.islice(reversed(self._entries), _REPORTED_CALLS))
        return [Entry(number, tag, text[:_MAX_DESCRIPTION]) for number, tag, text in reversed(latest)]

    def compare(self, peer_name: str, calls: list[Entry]) -> None:
        """Raises for the first of a peer's calls that this rank made differently."""
        for theirs in calls:
            index = theirs.number - self._entries[0].number
            if not 0 <= index < len(self._entries) or (ours := self._entries[index]).tag == theirs.tag:
                continue
            we, they = self._name, peer_name
            if ours.description[:_MAX_DESCRIPTION] == theirs.description:
                raise Error(f"mismatched calls: {we} and {they} differ at or before collective {ours.number}")
            raise Error(
                f"mismatched calls: collective {ours.number} is {ours.description} on {we} "
                f"but {theirs.description} on {they}"
            )
