"""Text for terminals and logs."""

from collections.abc import Sequence


def printable(text: str, limit: int | None = None) -> str:
    """Text from a peer, a file or another process, made safe to show, in at most `limit` characters.

    Control characters become their escapes, so that they cannot steer a terminal or forge a line.
    """
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)[:limit]


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """A line for each row, with the columns aligned to the left."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
