"""The small JSON records that ranks exchange to meet and to explain failures."""

import json
from typing import Any

from mrc._errors import Error

VERSION = 1
MAX_SIZE = 8192
_MAX_TEXT = 2000


def encode(**fields: object) -> bytes:
    return json.dumps({"version": VERSION, **fields}).encode()


def decode(data: bytes | bytearray, **types: type) -> dict[str, Any]:
    """The record, checked to have fields of these types."""
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or record.get("version") != VERSION:
        raise Error(f"a peer sent something other than a group record of version {VERSION}")
    for name, expected in types.items():
        if not isinstance(record.get(name), expected):
            raise Error(f"a peer sent a group record without a valid {name!r}")
    return record


def plain(text: object) -> str:
    """A peer's words, made safe to show."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(text)[:_MAX_TEXT])


def name_ranks(ranks: list[int]) -> str:
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
    return f"rank {listed}" if len(ranks) == 1 else f"ranks {listed}"
