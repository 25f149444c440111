"""Checks on the values that describe a lab."""

from mrc._util.units import parse_rate

Rate = str | float | None


def bits_per_second(rate: Rate) -> int | None:
    if rate is None:
        return None
    value = parse_rate(rate) if isinstance(rate, str) else rate
    if not 1e4 <= value <= 1e12:
        raise ValueError(f"a rate is between 10k and 1T bits per second, not {rate!r}")
    return int(value)


def check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


def checked_seconds(seconds: float, most: float = 86400) -> float:
    if not 0 < seconds <= most:
        raise ValueError(f"the time must be above 0 and at most {most:g} seconds, not {seconds!r}")
    return seconds
