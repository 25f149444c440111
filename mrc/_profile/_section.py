"""Checked reading of TOML tables. Every complaint names the file, the key and what is allowed."""

import codecs
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mrc._errors import Error
from mrc._util.text import printable
from mrc._util.units import Ambiguous

T = TypeVar("T")
D = TypeVar("D")

MAX_FILE_BYTES = 4 << 20


class ConfigError(Error, ValueError):
    """A controller file is unreadable, or asks for something impossible."""


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A kind of value: its description for people, and a conversion that raises ValueError."""

    allowed: str
    convert: Callable[[Any], T]


def _exactly(value: Any, *types: type) -> Any:
    if type(value) not in types:  # not isinstance, to which true is an integer
        raise ValueError
    return value


def checked(kind: Kind[T], test: Callable[[T], bool], allowed: str | None = None) -> Kind[T]:
    def convert(value: Any) -> T:
        result = kind.convert(value)
        if not test(result):
            raise ValueError
        return result

    return Kind(allowed or kind.allowed, convert)


def text(allowed: str, parse: Callable[[str], T]) -> Kind[T]:
    return Kind(allowed, lambda value: parse(_exactly(value, str)))


def integer(low: int, high: int) -> Kind[int]:
    kind: Kind[int] = Kind(f"an integer from {low} to {high}", lambda value: _exactly(value, int))
    return checked(kind, lambda value: low <= value <= high)


def number(low: float, high: float) -> Kind[float]:
    kind = Kind(f"a number from {low} to {high}", lambda value: float(_exactly(value, int, float)))
    return checked(kind, lambda value: low <= value <= high)


def one_of(choices: Iterable[str]) -> Kind[str]:
    names = dict.fromkeys(choices)
    shown = ", ".join(f'"{name}"' for name in list(names)[:12]) + (", ..." if len(names) > 12 else "")
    return checked(
        text(f"one of {shown}" if names else "none, as the file defines none", str), names.__contains__
    )


def list_of(kind: Kind[T], least: int, most: int) -> Kind[tuple[T, ...]]:
    allowed = f"a list of {least} to {most} items, each {kind.allowed}"
    items = Kind(allowed, lambda value: tuple(map(kind.convert, _exactly(value, list))))
    return checked(items, lambda values: least <= len(values) <= most)


_TABLE: Kind[dict[str, Any]] = Kind("a table", lambda value: _exactly(value, dict))


class Section:
    """One table of a file. Tables in a list are counted from 0, as EVs are."""

    def __init__(self, file: str, path: str, values: dict[str, Any]) -> None:
        self.file, self._path, self.values = file, path, values

    def error(self, key: str, problem: str) -> ConfigError:
        return ConfigError(printable(f"{self.file}: {self._path}{key}: {problem}"))

    def allow(self, keys: Sequence[str], when: str = "") -> "Section":
        for key in self.values:
            if key not in keys:
                raise self.error(key, f"unknown key{when}; allowed: {', '.join(keys)}")
        return self

    def need(self, key: str, kind: Kind[T]) -> T:
        if key not in self.values:
            raise self.error(key, f"missing; allowed: {kind.allowed}")
        try:
            return kind.convert(self.values[key])
        except (ValueError, OverflowError) as error:
            shown = json.dumps(self.values[key], default=str, ensure_ascii=False)
            shown = shown if len(shown) <= 80 else shown[:77] + "..."
            reason = f" ({error.reason})" if isinstance(error, Ambiguous) else ""
            raise self.error(key, f"bad value {shown}{reason}; allowed: {kind.allowed}") from None

    def get(self, key: str, kind: Kind[T], default: D) -> T | D:
        return self.need(key, kind) if key in self.values else default

    def table(self, key: str) -> "Section":
        return Section(self.file, f"{self._path}{key}.", self.get(key, _TABLE, {}))

    def tables(self, key: str, least: int, most: int) -> list["Section"]:
        kind = list_of(_TABLE, least, most)
        tables = self.need(key, kind) if least else self.get(key, kind, ())
        return [Section(self.file, f"{self._path}{key}[{n}].", table) for n, table in enumerate(tables)]


def read(path: str | os.PathLike[str]) -> Section:
    """The top table of a file, whatever its byte order mark and line endings."""
    file = os.fspath(path)
    try:
        with open(file, "rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise ConfigError(f"{file}: larger than the {MAX_FILE_BYTES >> 20} MiB allowed")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        content = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file}: byte {error.start} is not valid text; save the file as UTF-8") from None
    lines = re.split(r"\r\n?|\n", content)
    try:
        return Section(file, "", tomllib.loads("\n".join(lines)))
    except (ValueError, RecursionError) as error:
        # Quoting the line in ASCII shows up a pasted no-break space or curly quote.
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        quoted = f": {lines[int(place[1]) - 1][:80]!a}" if place else ""
        raise ConfigError(f"{file}: not valid TOML: {error}{quoted}") from None
