"""Decides who reads which piece from whom. It does no I/O and has no clock.

The publisher's link is spent first on pieces that no subscriber has. Subscribers stand in a ring, and each
passes pieces to those 1, 2, 4, ... places on, so that it has few connections and a piece reaches all in few
steps. Every link carries a few pieces at a time, and so a slow one is given few. Sets of pieces are bit
masks.
"""

import dataclasses
from collections import deque
from collections.abc import Callable

_SLOTS = 4  # pieces at a time, on a short path
_MOST_SLOTS = 64
_SECONDS_PER_SLOT = 0.001  # of round trip
_FIRST_PATIENCE, _LEAST_PATIENCE = 1.0, 0.1


@dataclasses.dataclass(eq=False)
class Edition:
    """A version, as the swarm sees it."""

    pieces: int
    unsent: int = -1  # that no subscriber has or is fetching
    progressed: float = 0.0


@dataclasses.dataclass(eq=False)
class Member:
    edition: Edition | None = None
    have: int = 0
    wanted: int = 0  # and not yet asked for
    direct: int = 0  # a relay has failed to give these, so they come from the publisher
    rtt: float = 0.0
    slots: int = _SLOTS
    window: int = _SLOTS  # fewer than its slots after it has been late
    doubted: bool = False  # it has been party to a late fetch, and has not spoken since
    downloads: dict[int, "Fetch"] = dataclasses.field(default_factory=dict)
    uploads: set["Fetch"] = dataclasses.field(default_factory=set)
    # Sources that have failed it in this edition: until when, and for how long that was.
    avoided: dict["Member", tuple[float, float]] = dataclasses.field(default_factory=dict)

    @property
    def is_fetching(self) -> bool:
        return bool(self.wanted or self.downloads)

    @property
    def has_room(self) -> bool:
        return bool(self.wanted) and not self.doubted and len(self.downloads) < self.window


@dataclasses.dataclass(eq=False)
class Fetch:
    reader: Member
    piece: int
    source: Member | None  # None is the publisher
    began: float
    late: bool = False


def _is_free(uploads: set[Fetch]) -> bool:
    return sum(1 / fetch.reader.slots for fetch in uploads) < 0.999


class Swarm:
    def __init__(self, order: Callable[[Fetch], None], ping: Callable[[Member], None]) -> None:
        self._order, self._ping = order, ping
        self._ring: list[Member] = []
        self._places: dict[Member, int] = {}
        self._turns: deque[Member] = deque()  # for the publisher's link
        self._uploads: set[Fetch] = set()
        self._durations: deque[float] = deque(maxlen=64)

    def join(self, member: Member) -> None:
        self._places[member] = len(self._ring)
        self._ring.append(member)
        self._turns.append(member)

    def leave(self, member: Member, now: float) -> None:
        self.stop(member)
        for fetch in list(member.uploads):
            self._give_up(fetch, now)
        self._ring.remove(member)
        self._turns.remove(member)
        self._places = {each: place for place, each in enumerate(self._ring)}
        self._assign(now, *self._ring)

    def stop(self, member: Member) -> None:
        """It neither fetches nor relays until it `begin`s again."""
        for fetch in list(member.downloads.values()):
            self._end(fetch)
        member.edition, member.have, member.wanted, member.direct = None, 0, 0, 0
        member.avoided.clear()

    def begin(self, member: Member, edition: Edition, have: int, rtt: float, now: float) -> None:
        member.edition, member.have, member.wanted = edition, have, (1 << edition.pieces) - 1 & ~have
        member.rtt, member.slots = rtt, min(_SLOTS + int(rtt / _SECONDS_PER_SLOT), _MOST_SLOTS)
        member.window, member.doubted = member.slots, False
        edition.unsent &= ~have
        edition.progressed = now
        self._assign(now, member)

    def got(self, member: Member, piece: int, now: float) -> None:
        assert member.edition and 0 <= piece < member.edition.pieces
        member.have |= 1 << piece
        member.wanted &= ~(1 << piece)
        member.edition.progressed, member.doubted = now, False
        if fetch := member.downloads.get(piece):
            self._end(fetch)
            if not fetch.late:
                member.window = min(member.window + 1, member.slots)
            self._durations.append(now - fetch.began)
        self._assign(now, member, *([fetch.source] if fetch and fetch.source else []))

    def failed(self, member: Member, piece: int, now: float) -> None:
        """A relay has not given it the piece."""
        if (fetch := member.downloads.get(piece)) and fetch.source:
            self._give_up(fetch, now)
        self.heard(member, now)

    def heard(self, member: Member, now: float) -> None:
        member.doubted = False
        self._assign(now, member)

    def tick(self, now: float) -> None:
        """Takes late fetches off their sources' links. Either end may be at fault, so both must speak."""
        usual = sorted(self._durations)
        patience = max(3 * usual[len(usual) * 3 // 4], _LEAST_PATIENCE) if usual else _FIRST_PATIENCE
        late = [
            fetch
            for member in self._ring
            for fetch in member.downloads.values()
            if not fetch.late and now - fetch.began > patience + 4 * member.rtt
        ]
        for fetch in late:
            fetch.late, fetch.reader.window = True, 1
            self._give_up(fetch, now) if fetch.source else self._uploads.discard(fetch)
            for member in fetch.reader, fetch.source:
                if member and not member.doubted:
                    member.doubted = True
                    self._ping(member)
        self._assign(now, *(self._ring if late else ()))

    def _end(self, fetch: Fetch) -> None:
        del fetch.reader.downloads[fetch.piece]
        (fetch.source.uploads if fetch.source else self._uploads).discard(fetch)

    def _give_up(self, fetch: Fetch, now: float) -> None:
        assert fetch.source
        self._end(fetch)
        fetch.reader.wanted |= 1 << fetch.piece
        fetch.reader.direct |= 1 << fetch.piece
        until, pause = fetch.reader.avoided.get(fetch.source, (0.0, _LEAST_PATIENCE))
        if until <= now:  # one hiccup must not cost a long transfer its relay
            fetch.reader.avoided[fetch.source] = now + 2 * pause, 2 * pause

    def _neighbours(self, member: Member, direction: int) -> list[Member]:
        ring, place = self._ring, self._places[member]
        steps = range((len(ring) - 1).bit_length())
        return [ring[(place + direction * (1 << step)) % len(ring)] for step in steps]

    def _assign(self, now: float, *changed: Member) -> None:
        self._from_publisher(now, urgent=True)
        pairs = [(member, reader) for member in changed for reader in self._neighbours(member, 1)]
        pairs += [(source, member) for member in changed for source in self._neighbours(member, -1)]
        while pairs:
            pairs = [pair for pair in pairs if self._relay(*pair, now)]
        self._from_publisher(now, urgent=False)

    def _from_publisher(self, now: float, *, urgent: bool) -> None:
        passed = 0
        while passed < len(self._turns) and _is_free(self._uploads):
            reader = self._turns[0]
            self._turns.rotate(-1)
            passed += 1
            if reader.edition and reader.has_room:
                pieces = reader.wanted & (reader.edition.unsent | reader.direct) if urgent else reader.wanted
                if pieces:
                    self._start(reader, pieces, None, now)
                    passed = 0

    def _relay(self, source: Member, reader: Member, now: float) -> bool:
        if source.edition is not reader.edition or source.doubted or not reader.has_room:
            return False
        pieces = source.have & reader.wanted & ~reader.direct
        if not pieces or now < reader.avoided.get(source, (0.0,))[0] or not _is_free(source.uploads):
            return False
        self._start(reader, pieces, source, now)
        return True

    def _start(self, reader: Member, pieces: int, source: Member | None, now: float) -> None:
        assert reader.edition
        lowest = pieces & -pieces
        fetch = Fetch(reader, lowest.bit_length() - 1, source, now)
        reader.wanted &= ~lowest
        reader.edition.unsent &= ~lowest
        reader.downloads[fetch.piece] = fetch
        (source.uploads if source else self._uploads).add(fetch)
        self._order(fetch)
