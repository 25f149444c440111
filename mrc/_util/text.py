"""Text for terminals and logs."""

import os
import shlex
from collections.abc import Sequence


def printable(text: str, limit: int | None = None) -> str:
    """Text from a peer, a file or another process, made safe to show, in at most `limit` characters.

    Control characters become their escapes, so that they cannot steer a terminal or forge a line.
    """
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)[:limit]


def shell_word(text: str) -> str:
    """Quoted for a shell, and safe to show."""
    if text.isprintable():
        return shlex.quote(text)
    return "\"$(printf '" + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + "')\""


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """A line for each row, with the columns aligned to the left and the cells made printable."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
