"""The small JSON records that ranks exchange to make a group."""

import json
from typing import Any

from mrc._errors import Error
from mrc._util.records import checked, parse

VERSION = 2
MAX_TEXT = 2000  # characters shown of what a peer says


def encode(**fields: object) -> bytes:
    return json.dumps({"version": VERSION, **fields}).encode()


def decode(data: bytes | bytearray, **types: Any) -> dict[str, Any]:
    """The record, checked to have fields of these types."""
    try:
        record = parse(data, VERSION)
        for name, kind in types.items():
            checked(kind, record.get(name), name)
    except ValueError as error:
        raise Error(f"a peer sent a bad group record: {error}") from None
    return record


def name_ranks(ranks: list[int]) -> str:
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
    return f"rank {listed}" if len(ranks) == 1 else f"ranks {listed}"
