"""Heat maps: a row for each plane and a cell for each path. A cell's shape says all that its colour does."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from mrc._tools.top import _cells
from mrc._tools.top._frame import Connection, Path

MAPS = ("load", "loss", "RTT", "state")

_ROW = 32  # cells in a row that has to wrap
_WIDEST = 40  # four planes' share of 128 paths and their spares
_GAP = 3
_LOSS_STEPS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_COOL = ("bright_blue", "bright_blue", "bright_blue", "cyan", "cyan", "cyan", "green", "green")
_HOT = ("yellow", "yellow", "yellow", "red", "red", "red", "bright_red", "bright_red")
_MIXED = ("green", "green", "green", "green", "green", "yellow", "red", "red")
_STATES = {
    "good": ("o", "green"),
    "skip": ("s", "yellow"),
    "assumed_bad": ("x", "bold red"),
    "denied": ("d", "magenta"),
}
_DOWN = ("-", "red")

_Cell = tuple[str, str]  # a character and its style


class _Map(NamedTuple):
    legend: Text
    cell: Callable[[Path], _Cell]


class HeatMaps:
    def __init__(self, connection: Connection, unicode: bool) -> None:
        self._connection = connection
        self._bars, self._dot = ("▁▂▃▄▅▆▇█", "·") if unicode else ("12345678", ".")
        self._down = {place for place, plane in enumerate(connection.planes) if plane.state != "up"}
        busy = [path for path in connection.paths if path.sent]
        self._most_sent = max((path.sent for path in busy), default=0)
        rtts = sorted(path.rtt for path in busy)
        self._slowest = (
            max(rtts[-1], 2 * rtts[len(rtts) // 2]) if rtts else 0
        )  # so that equal paths look calm
        load = f"{self._most_sent:,.0f} packets" if busy else ""
        states = [
            part
            for word, key in (("skip", "skip"), ("retired", "assumed_bad"), ("denied", "denied"))
            for part in (" ", _STATES[key], f" {word}")
        ]
        self._maps = {
            "load": _Map(self._legend(_COOL, "", load), self._load),
            "loss": _Map(self._legend(_HOT, "<0.2% ", "20%+" if busy else ""), self._loss),
            "RTT": _Map(self._legend(_MIXED, "", _cells.duration(self._slowest) if busy else ""), self._rtt),
            "state": _Map(Text.assemble(*states), self._state),
        }

    def _legend(self, colours: tuple[str, ...], low: str, high: str) -> Text:
        if not high:
            return Text(" nothing sent", "dim")
        return Text.assemble(" ", (low, "dim"), *zip(self._bars, colours, strict=True), (f" {high}", "dim"))

    def _bar(self, share: float, colours: tuple[str, ...]) -> _Cell:
        level = min(max(math.ceil(share * len(self._bars)), 1), len(self._bars)) - 1
        return self._bars[level], colours[level]

    def _state(self, path: Path) -> _Cell:
        return _DOWN if path.plane in self._down else _STATES.get(path.state, ("?", ""))

    def _is_in_use(self, path: Path) -> bool:
        return path.plane not in self._down and path.state in ("good", "skip")

    def _idle(self, path: Path) -> _Cell:
        """The reason why a path carries nothing, if there is one."""
        return (self._dot, "dim") if self._is_in_use(path) else self._state(path)

    def _load(self, path: Path) -> _Cell:
        if not (path.sent and self._is_in_use(path)):
            return self._idle(path)
        return self._bar(path.sent / self._most_sent, _COOL)

    def _loss(self, path: Path) -> _Cell:
        if not path.loss:
            return self._idle(path)
        level = bisect.bisect(_LOSS_STEPS, path.loss)
        return self._bars[level], _HOT[level]

    def _rtt(self, path: Path) -> _Cell:
        return self._bar(path.rtt / self._slowest, _MIXED) if path.sent and path.rtt else self._idle(path)

    def bands(self, width: int, first: int) -> list[list[Text]]:
        """All the maps from the `first`, in bands of as many as fit side by side."""
        label = max((len(plane.interface) for plane in self._connection.planes), default=0) + 2
        room = max(1, width - label)
        across = next((count for count in (4, 2) if count * (_ROW + _GAP) - _GAP <= room), 1)
        span = min(_WIDEST, (room + _GAP) // across - _GAP)
        names = [MAPS[(first + step) % len(MAPS)] for step in range(len(MAPS))]
        return [
            self._band(names[start : start + across], label, span) for start in range(0, len(names), across)
        ]

    def _band(self, names: list[str], label: int, span: int) -> list[Text]:
        def line(start: str, parts: list[Text]) -> Text:
            for part in parts:
                part.truncate(span, overflow="crop", pad=True)
            return Text(start.ljust(label)) + Text(" " * _GAP).join(parts)

        maps = [self._maps[name] for name in names]
        lines = [line("", [Text.assemble((name, "bold"), self._maps[name].legend) for name in names])]
        for place, plane in enumerate(self._connection.planes):
            paths = [path for path in self._connection.paths if path.plane == place]
            step = span if len(paths) <= span else min(_ROW, span)
            for start in range(0, len(paths), step):
                rows = [Text.assemble(*map(each.cell, paths[start : start + step])) for each in maps]
                lines.append(line("" if start else plane.interface, rows))
        return lines
