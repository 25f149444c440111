"""The state of a view: the latest frame, the events so far, and what the user has picked."""

import collections

from mrc._tools.admin_client import Listing
from mrc._tools.top import _feed
from mrc._tools.top._frame import Change, Connection, Frame, read_change, read_frame
from mrc._util.records import Record

_EVENTS_KEPT = 1024


class Watch:
    """Until the user picks a connection, it follows a busy one."""

    frame: Frame

    def __init__(self, endpoint: Listing, connections: int) -> None:
        self.endpoint = endpoint
        self.changes: collections.deque[Change] = collections.deque(maxlen=_EVENTS_KEPT)
        self.first_map = 0
        self.notice = ""
        self._limit = connections
        self._selected: int | None = None
        self._picked = False
        self._before: Record | None = None
        self._latest: Record | None = None
        self.refresh()

    @property
    def selected(self) -> Connection | None:
        return next((each for each in self.frame.connections if each.id == self._selected), None)

    def refresh(self) -> None:
        """Starts a new interval."""
        self._before = self._latest
        self._read()
        if self._follow_traffic():
            self._read()

    def move(self, steps: int) -> None:
        connections = self.frame.connections
        if selected := self.selected:
            self._selected = connections[(connections.index(selected) + steps) % len(connections)].id
            self._picked = True
            self._read()

    def _read(self) -> None:
        query = {"connections": self._limit, "paths": 1}
        if self._selected is not None:
            query["first"] = self._selected
        _feed.read(self.endpoint, self.changes[-1].serial if self.changes else 0, query, self._take)

    def _take(self, events: list[Record], reading: Record) -> None:
        self.changes.extend(map(read_change, events))
        self.frame = read_frame(reading, self._before or reading)
        self._latest = reading

    def _follow_traffic(self) -> bool:
        """Returns whether it chose another connection. The margin keeps it from hopping between equals."""
        selected = self.selected
        self._picked &= selected is not None
        if self._picked or not self.frame.connections:
            return False
        busiest = max(self.frame.connections, key=lambda each: (_rate(each), each.bytes_moved))
        if selected and _rate(busiest) <= 10 * _rate(selected):
            return False
        self._selected = busiest.id
        return True


def _rate(connection: Connection) -> float:
    return connection.traffic.sent + connection.traffic.received
