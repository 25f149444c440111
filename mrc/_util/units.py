"""Quantities as people type and read them. K, M and G are binary in sizes and decimal in rates.

csrc/runtime/units.c has the same grammar for variables and C options, and a test holds the two equal.
"""

import re
from fractions import Fraction

_QUANTITY = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?)\s*(.*)", re.DOTALL)
_PREFIX = re.compile(r"(?:([kmgt])(i)?)?(.*)", re.IGNORECASE | re.ASCII | re.DOTALL)
_LONGEST, _LARGEST = 63, 1e290
_BITS = {
    "",
    "b",
    "be",
    "bit",
    "bits",
    "bps",
    *(f"{b}/{s}" for b in ("b", "bit", "bits") for s in ("s", "sec")),
}
_NANOSECONDS = {
    word: nanoseconds
    for words, nanoseconds in {
        "ns": 1,
        "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s": 10**3,
        "ms": 10**6,
        "s sec secs second seconds": 10**9,
        "min mins minute minutes": 60 * 10**9,
        "h hr hour hours": 3600 * 10**9,
    }.items()
    for word in words.split()
}


class Ambiguous(ValueError):
    """People mean different things by it."""

    def __init__(self, text: str, reason: str) -> None:
        super().__init__(f"{text!r} is ambiguous: {reason}")
        self.reason = reason


def _split(text: str, expected: str) -> tuple[Fraction, str]:
    """The number and its unit."""
    if re.search(r"[0-9],[0-9]", text):
        raise Ambiguous(text, "a comma may be a decimal point or part thousands; write 1.5 or 1500")
    match = _QUANTITY.fullmatch(text.strip())
    if match is None or len(match[1]) > _LONGEST or float(match[1]) > _LARGEST:
        raise ValueError(f"{text!r} is not {expected}")
    return Fraction(match[1]), match[2]


def _take_prefix(unit: str, base: int) -> tuple[int, str]:
    match = _PREFIX.fullmatch(unit)
    assert match
    return (1024 if match[2] else base) ** ("kmgt".index(match[1].lower()) + 1 if match[1] else 0), match[3]


def parse_size(text: str) -> int:
    """Bytes in a size such as `4096`, `64K`, `1.5g` or `1GiB`."""
    number, unit = _split(text, expected := "a size such as 4096, 64K or 1.5G")
    scale, rest = _take_prefix(unit, 1024)
    if (rest == "b" and unit[0].isupper()) or rest.lower() in ("bit", "bits"):
        raise Ambiguous(text, "a small b means bits, and a size is in bytes, such as 1G or 1GB")
    if rest.lower() not in ("", "b", "byte", "bytes"):
        raise ValueError(f"{text!r} is not {expected}")
    return int(number * scale)


def parse_rate(text: str) -> int:
    """Bits per second in a rate such as `500M`, `25GbE`, `25e9` or `12.5GB/s`."""
    number, unit = _split(text, expected := "a rate such as 500M, 25Gb/s or 12.5GB/s")
    scale, rest = _take_prefix(unit, 1000)
    if rest in ("B", "BPS"):
        raise Ambiguous(text, "it may mean bits or bytes; write 25Gb/s for bits, or 25GB/s for bytes")
    if rest.lower() in ("byte/s", "bytes/s") or (rest[:1] == "B" and rest.lower() in ("b/s", "b/sec", "bps")):
        return int(8 * number * scale)
    if rest.lower() not in _BITS:
        raise ValueError(f"{text!r} is not {expected}")
    return int(number * scale)


def parse_duration(text: str, *, needs_unit: bool = False) -> float:
    """Seconds in a time such as `50us`, `2.5 ms`, `3` or `10min`."""
    number, unit = _split(text, expected := "a time such as 50us, 2.5ms or 3s")
    if unit.lower() == "m":
        raise Ambiguous(text, "m may mean minutes or milliseconds; write min or ms")
    nanoseconds = _NANOSECONDS.get(unit.lower() or ("" if needs_unit else "s"))
    if nanoseconds is None:
        raise ValueError(f"{text!r} is not {expected}")
    return float(number * nanoseconds / 10**9)


def parse_share(text: str) -> float:
    """The fraction in `2%` or `0.02`. The caller checks its range."""
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a share such as 2% or 0.02") from None


def _with_unit(value: float, base: int, units: tuple[str, ...]) -> str:
    power = 0
    while value >= base and power < len(units) - 1:
        value, power = value / base, power + 1
    decimals = 0 if power == 0 or value >= 100 else 1 if value >= 10 else 2
    return f"{value:.{decimals}f} {units[power]}"


def format_size(nbytes: float) -> str:
    return _with_unit(nbytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def format_rate(bits_per_second: float) -> str:
    return _with_unit(bits_per_second, 1000, ("b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"))


def format_duration(seconds: float, digits: int = 3) -> str:
    """To so many significant digits, in ASCII."""
    rounded = float(f"{seconds:.{digits}g}")  # first, so that 999.7 us becomes 1 ms
    scale, unit = (1, "s") if rounded >= 1 else (1e3, "ms") if rounded >= 1e-3 else (1e6, "us")
    return f"{rounded * scale:.9g} {unit}"
