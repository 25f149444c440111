"""Quantities as people type and read them. K, M and G are binary in sizes and decimal in rates."""

import re
from fractions import Fraction

_NUMBER = r"(\d+\.?\d*|\.\d+)\s*"
_SIZE = re.compile(_NUMBER + r"(?:([kmgt])i?)?b?", re.IGNORECASE)
_RATE = re.compile(_NUMBER + r"([kmgt])?(?:bit|bit/s|b/s|bps)?", re.IGNORECASE)
_DURATION = re.compile(_NUMBER + r"([num\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]?s)?")


def _scaled(pattern: re.Pattern[str], text: str, base: int, expected: str) -> int:
    match = pattern.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not {expected}")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(Fraction(match[1]) * base**power)


def parse_size(text: str) -> int:
    """Bytes in a size such as `4096`, `64K` or `1.5g`."""
    return _scaled(_SIZE, text, 1024, "a size such as 4096, 64K or 1.5G")


def parse_rate(text: str) -> int:
    """Bits per second in a rate such as `500M` or `2.5gbit`."""
    return _scaled(_RATE, text, 1000, "a rate in bits per second such as 500M or 2.5G")


def parse_duration(text: str, *, needs_unit: bool = False) -> float:
    """Seconds in a time such as `50us`, `2.5 ms` or `3`."""
    match = _DURATION.fullmatch(text.strip())
    if match is None or (needs_unit and not match[2]):
        raise ValueError(f"{text!r} is not a time such as 50us, 2.5ms or 3s")
    return float(match[1]) / {None: 1, "s": 1, "ms": 1e3, "ns": 1e9}.get(match[2], 1e6)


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
