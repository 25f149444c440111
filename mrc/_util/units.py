"""Sizes and rates as people type and read them: K, M and G are binary in sizes and decimal in rates."""

import re
from fractions import Fraction

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)
_RATE = re.compile(r"(\d+\.?\d*|\.\d+)\s*([kmgt])?(?:bit|bit/s|b/s|bps)?", re.IGNORECASE)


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
