"""Lays a frame out as lines of text, to fit the terminal's width and, in the live view, its height."""

import time
from collections.abc import Iterable
from typing import Any

from rich.text import Text

from mrc._tools.admin_client import name_of
from mrc._tools.top import _cells
from mrc._tools.top._cells import Column
from mrc._tools.top._frame import Change, Connection, Plane
from mrc._tools.top._heat import HeatMaps
from mrc._tools.top._watch import Watch
from mrc._util.units import format_rate, format_size

_UNLIMITED = 10_000
_FEW_EVENTS, _PRINTED_EVENTS = 3, 10
_BURST_SECONDS = 2.0
_MOST_NAMED = 12
_EVENT_STYLES = {
    "plane_up": "green",
    "path_revived": "green",
    "path_allowed": "green",
    "plane_silent": "bold red",
    "plane_link_down": "bold red",
    "path_dead": "red",
    "path_lossy": "red",
}


def _planes_up(connection: Connection) -> Text:
    if connection.shared_memory:
        return Text("shm")
    up, total = sum(plane.state == "up" for plane in connection.planes), len(connection.planes)
    return Text(f"{up}/{total}", "" if up == total else "bold red")


def _plane_state(plane: Plane) -> Text:
    style = {"up": "green", "drained": "magenta"}.get(plane.state, "bold red")
    return Text(plane.state.removeprefix("link_"), style)


_TRAFFIC_COLUMNS: list[Column[Any]] = [
    Column("sent", 1, 9, lambda each: format_rate(each.traffic.sent)),
    Column("received", 2, 9, lambda each: format_rate(each.traffic.received)),
    Column("loss", 1, 6, lambda each: _cells.loss(each.traffic.loss)),
]
_CONNECTION_COLUMNS: list[Column[Connection]] = [
    Column("planes", 3, 0, _planes_up),
    Column("ops/s", 4, 7, lambda each: f"{each.operations:,.0f}"),
    Column("pending", 5, 0, lambda each: str(each.pending)),
    Column("op p50", 6, 8, lambda each: _cells.bound(each.completion_p50)),
    Column("op p99", 4, 8, lambda each: _cells.bound(each.completion_p99)),
    Column("RTT p99", 7, 8, lambda each: _cells.bound(each.traffic.rtt_p99)),
    Column("moved", 8, 8, lambda each: format_size(each.bytes_moved)),
    Column("id", 9, 8, lambda each: str(each.id)),
]
_PLANE_COLUMNS: list[Column[Plane]] = [
    Column("RTT", 3, 7, lambda each: _cells.duration(each.rtt if each.state == "up" else None)),
    Column("base RTT", 6, 0, lambda each: _cells.duration(each.base_rtt)),
    Column("RTT p99", 6, 8, lambda each: _cells.bound(each.traffic.rtt_p99)),
    Column("marked", 4, 0, lambda each: _cells.percent(each.marked)),
    Column("window", 5, 8, lambda each: format_size(each.window)),
    Column("in flight", 7, 0, lambda each: format_size(each.in_flight)),
    Column("payload", 8, 0, lambda each: str(each.payload)),
    Column("route", 9, 0, lambda each: f"{each.local} > {each.remote}", left=True),
]


def _clock(when: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(when))


def _header(watch: Watch) -> list[Text]:
    frame, traffic = watch.frame, watch.frame.traffic
    count = f"{frame.open:,} connection{'s' * (frame.open != 1)}"
    if 0 < len(frame.connections) < frame.open:
        count = f"{len(frame.connections):,} of {count}"
    sent, received = (format_rate(traffic.sent), "bold"), (format_rate(traffic.received), "bold")
    lines = [
        Text.assemble((name_of(watch.endpoint), "bold"), f"  {count}  ", (_clock(frame.time), "dim")),
        Text.assemble("sent ", sent, "  received ", received, "  loss ", _cells.loss(traffic.loss)),
    ]
    warnings = "; ".join(filter(None, [watch.notice, *frame.warnings]))
    return [*lines, Text(warnings, "yellow")]


def _connections(watch: Watch, selected: Connection, width: int, most: int) -> list[Text]:
    listed = watch.frame.connections
    start = max(0, min(listed.index(selected) - most // 2, len(listed) - most))
    title = "  peer" if len(listed) <= most else f"  peer {listed.index(selected) + 1}/{len(listed)}"

    def peer(each: Connection) -> Text:
        return Text(f"> {each.peer}", "bold") if each is selected else Text(f"  {each.peer}")

    columns = [Column(title, 0, 0, peer, left=True), *_TRAFFIC_COLUMNS, *_CONNECTION_COLUMNS]
    return _cells.table(columns, listed[start : start + most], width)


def _planes(connection: Connection, width: int) -> list[Text]:
    names: list[Column[Plane]] = [
        Column("plane", 0, 0, lambda each: each.interface, left=True),
        Column("state", 0, 7, _plane_state, left=True),
    ]
    return _cells.table([*names, *_TRAFFIC_COLUMNS, *_PLANE_COLUMNS], connection.planes, width)


def _heading(title: str, width: int) -> Text:
    return Text(title.ljust(width), "reverse")


def _paths_heading(connection: Connection, width: int) -> Text:
    """A cell does not say which path it is, so this names the one that lost most."""
    paths = connection.paths
    facts = [f"{len(paths)} paths" + ("" if connection.paths_are_recent else " since the start")]
    if retired := sum(path.state == "assumed_bad" for path in paths):
        facts.append(f"{retired} retired")
    if lossy := [path for path in paths if path.loss]:
        worst = max(lossy, key=lambda path: (path.loss or 0) * path.sent)
        facts.append(f"most lost on EV {worst.index} ({_cells.percent(worst.loss)})")
    return _heading(", ".join(facts), width)


def _bursts(changes: Iterable[Change]) -> list[list[Change]]:
    """Newest first. A spine takes dozens of paths with it, which would crowd out the other events."""
    bursts: list[list[Change]] = []
    latest: dict[tuple[str, str, str], list[Change]] = {}
    for change in changes:
        key = (change.kind, change.interface, change.remote)
        burst = latest.get(key)
        if burst is None or change.path is None or change.time - burst[-1].time > _BURST_SECONDS:
            latest[key] = burst = []
            bursts.append(burst)
        burst.append(change)
    return sorted(bursts, key=lambda burst: -burst[-1].serial)


def _event(burst: list[Change]) -> Text:
    last = burst[-1]
    paths = sorted({change.path for change in burst if change.path is not None})
    named = " ".join(map(str, paths[:_MOST_NAMED])) + " ..." * (len(paths) > _MOST_NAMED)
    detail = last.detail if not paths else f"EV {named}" if len(paths) == 1 else f"{len(paths)} EVs: {named}"
    kind = (last.kind.replace("_", " ").ljust(15), _EVENT_STYLES.get(last.kind, "yellow"))
    return Text.assemble(
        (_clock(last.time), "dim"), " ", kind, f" {last.interface} to {last.remote}  {detail}"
    )


def _body(watch: Watch, width: int, height: int, unicode: bool) -> list[Text]:
    """The room goes to one band of maps first, then to a few connections, and then to the other maps."""
    selected = watch.selected
    if selected is None:
        return [Text("no connections", "dim"), Text()]
    planes = _planes(selected, width)
    bands = HeatMaps(selected, unicode).bands(width, watch.first_map)
    spare = height - len(planes) - len(bands[0]) - 2
    gap = [Text()] if spare > 5 else []
    spare -= 3 * len(gap)
    connections = _connections(watch, selected, width, max(1, min(spare, max(3, spare // 3))))
    spare -= len(connections) - 1
    shown = bands[: 1 + max(0, spare) // len(bands[0])]
    maps = [line for band in shown for line in band]
    return [*connections, *gap, *planes, *gap, _paths_heading(selected, width), *maps, *gap]


def render(watch: Watch, width: int, height: int | None, *, unicode: bool, footer: str = "") -> Text:
    room = (height or _UNLIMITED) - bool(footer)
    lines = _header(watch)
    lines += _body(watch, width, room - len(lines) - 1 - _FEW_EVENTS, unicode)
    lines.append(_heading("events, newest first", width))
    bursts = _bursts(watch.changes)[: max(0, room - len(lines)) if height else _PRINTED_EVENTS]
    lines += [_event(burst) for burst in bursts] or [Text("none", "dim")]
    if footer:
        lines = [*(lines + [Text()] * room)[:room], Text(footer, "dim")]
    for line in lines:
        if not unicode:
            line.plain = line.plain.encode("ascii", "replace").decode()
        line.truncate(width, overflow="ellipsis" if unicode and len(line.plain.rstrip()) > width else "crop")
    return Text("\n", no_wrap=True, overflow="crop").join(lines[:height])
