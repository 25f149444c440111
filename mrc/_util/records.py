"""Checks the JSON records that come from other processes. Every fault is a ValueError."""

import dataclasses
import json
import typing
from collections.abc import Callable
from typing import Any

Record = dict[str, Any]


def parse(data: bytes | bytearray, version: int) -> Record:
    """A JSON object with this `version`."""
    try:
        record = json.loads(data)
    except RecursionError:
        raise ValueError("it is too large") from None
    if not isinstance(record, dict) or record.get("version") != version:
        raise ValueError(f"it is not of version {version}")
    return record


def checked(kind: Any, value: object, name: str, clean: Callable[[str], str] = str) -> Any:
    """`value` as a `kind`: a dataclass, list, str, bool, or a number from 0 to below 2**64.

    Each string goes through `clean`. Fields that a dataclass lacks are ignored, so a version may gain some.
    """
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind)
        return kind(**{key: checked(hint, value.get(key), key, clean) for key, hint in hints.items()})
    if typing.get_origin(kind) is list and isinstance(value, list):
        return [checked(typing.get_args(kind)[0], item, name, clean) for item in value]
    if kind is str and isinstance(value, str):
        return clean(value)
    if kind in (bool, list) and type(value) is kind:
        return value
    is_number = type(value) is int or type(value) is kind is float
    if kind in (int, float) and is_number and 0 <= typing.cast(float, value) < 1 << 64:
        return kind(value)
    raise ValueError(f"its {name} is missing or wrong")
