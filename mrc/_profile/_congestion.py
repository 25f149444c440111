"""The `[congestion]` and `[dscp]` tables: NSCC's parameters, and the classes that switches queue by."""

import dataclasses
import itertools
from collections.abc import Callable

from mrc._profile._section import Kind, Section, checked, integer, number, text
from mrc._util.units import parse_duration, parse_rate, parse_size


@dataclasses.dataclass(frozen=True)
class Congestion:
    """None leaves a parameter to the transport."""

    target_delay_ns: int | None = None
    initial_window_bytes: int | None = None
    max_window_bytes: int | None = None
    link_bits_per_second: int | None = None
    gamma: float | None = None
    max_md_jump: float | None = None


def _parse_delay(word: str) -> int:
    # Capped, as a long run of digits is infinite. A bare 1 is more likely meant as 1 ms than as 1 s.
    return round(min(parse_duration(word, needs_unit=True), 2) * 1e9)


def _amount(parse: Callable[[str], int], low: int, high: int, allowed: str) -> Kind[int]:
    return checked(Kind(allowed, lambda value: parse(str(value))), lambda amount: low <= amount <= high)


_DELAY = checked(
    text('a time from "1us" to "1s", with its unit (ns, us, ms or s)', _parse_delay),
    lambda ns: 10**3 <= ns <= 10**9,
)
_WINDOW = _amount(parse_size, 4 << 10, 1 << 30, 'a size in bytes from "4K" to "1G"')
_RATE = _amount(parse_rate, 10**6, 10**13, 'a rate in bits per second from "1M" to "10T"')
_SHARE = checked(number(0, 1), lambda share: share > 0, "a number above 0 and at most 1")


def read_congestion(section: Section) -> Congestion:
    section.allow(("target_delay", "initial_window", "max_window", "link_rate", "gamma", "max_md_jump"))
    initial, most = section.get("initial_window", _WINDOW, None), section.get("max_window", _WINDOW, None)
    if initial and most and initial > most:
        raise section.error("initial_window", f"is {initial} bytes; allowed: at most max_window ({most})")
    return Congestion(
        target_delay_ns=section.get("target_delay", _DELAY, None),
        initial_window_bytes=initial,
        max_window_bytes=most,
        link_bits_per_second=section.get("link_rate", _RATE, None),
        gamma=section.get("gamma", _SHARE, None),
        max_md_jump=section.get("max_md_jump", _SHARE, None),
    )


def read_dscp(section: Section) -> dict[str, int]:
    """The code points that the file gives, by the names of `struct mrc_dscp`."""
    sent, trimmed = ("data", "retransmit", "control"), ("trimmed", "trimmed_last_hop")
    section.allow((*sent, *trimmed))
    points = {name: section.need(name, integer(0, 63)) for name in section.values}
    whole = {"data": 0, "retransmit": points.get("data", 0), "control": 48} | points
    cut = {"trimmed": 49, "trimmed_last_hop": 50} | points
    for name, other in itertools.product(trimmed, sent):
        # A receiver never places a packet in a trimmed class. Unmarked traffic is in class 0.
        if name in points and points[name] in (0, whole[other]):
            problem = f"{points[name]} is a class of whole packets"
            raise section.error(name, f"{problem}; allowed: 1 to 63, and none of {', '.join(sent)}")
        if cut[name] == whole[other]:
            problem = f"{cut[name]} is the default class of {name} packets"
            raise section.error(other, f"{problem}; allowed: another, or that one with {name} set too")
    return points
