"""Numbers as short text, and tables that drop their lesser columns to fit."""

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from rich.text import Text

from mrc._util.units import format_duration

_T = TypeVar("_T")

_GAP = 2
NOTHING = "-"


def duration(seconds: float | None) -> str:
    return format_duration(seconds) if seconds else NOTHING


def bound(seconds: float | None) -> str:
    """A histogram bucket's upper bound."""
    if seconds is None:
        return NOTHING
    return ">4 s" if seconds == math.inf else f"<{duration(seconds)}"


def percent(share: float | None) -> str:
    if share is None:
        return NOTHING
    if 0 < share < 0.0001:
        return "<0.01%"
    return f"{share:.{0 if share == 0 or share >= 0.1 else 1 if share >= 0.01 else 2}%}"


def loss(share: float | None) -> Text:
    return Text(percent(share), "" if not share else "yellow" if share < 0.01 else "bold red")


class Column(NamedTuple, Generic[_T]):
    """The highest `rank` is dropped first. `width` is the least, so that changing numbers stay in place."""

    title: str
    rank: int
    width: int
    cell: Callable[[_T], str | Text]
    left: bool = False


def table(columns: Sequence[Column[_T]], rows: Sequence[_T], width: int) -> list[Text]:
    """The heading, then a line for each row."""
    cells = [[Text(column.title), *(Text.assemble(column.cell(row)) for row in rows)] for column in columns]
    widths = [max(column.width, *map(_length, own)) for column, own in zip(columns, cells, strict=True)]
    kept = list(range(len(columns)))
    while len(kept) > 1 and sum(widths[index] + _GAP for index in kept) - _GAP > width:
        kept.remove(max(kept, key=lambda index: (columns[index].rank, index)))
    for index in kept:
        for cell in cells[index]:
            cell.align("left" if columns[index].left else "right", widths[index])
    lines = [Text(" " * _GAP).join(line) for line in zip(*(cells[index] for index in kept), strict=True)]
    lines[0].align("left", width)
    lines[0].stylize("reverse")
    return lines


def _length(text: Text) -> int:
    return text.cell_len
