"""Scheduled faults: what happens, where and when."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mrc._tools.sim._core import ffi, lib
from mrc._tools.sim._network import MAX_SECONDS, RATES, Network, check_range, nanoseconds
from mrc._util.units import parse_duration, parse_rate, parse_share, parse_size

_MAX_REPEATS = 100_000


def _parse_index(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not a number from 0 up")
    return int(text)


@dataclass(frozen=True)
class _Kind:
    code: int
    parse: Callable[[str], float] | None = None  # None for a fault that is only on or off
    bounds: tuple[float, float] = (0, 1)


_KINDS = {
    "loss": _Kind(lib.MRC_SIM_SET_LOSS, parse_share),
    "corrupt": _Kind(lib.MRC_SIM_SET_CORRUPTION, parse_share),
    "reorder": _Kind(lib.MRC_SIM_SET_REORDERING, parse_share),
    "duplicate": _Kind(lib.MRC_SIM_SET_DUPLICATES, parse_share),
    "rate": _Kind(lib.MRC_SIM_SET_RATE, parse_rate, RATES),
    "delay": _Kind(lib.MRC_SIM_SET_DELAY, parse_duration, (0, 10)),
    "mtu": _Kind(lib.MRC_SIM_SET_PATH_MTU, parse_size, (68, 65535)),
    "police": _Kind(lib.MRC_SIM_SET_POLICER, parse_rate, RATES),
    "police-packets": _Kind(lib.MRC_SIM_SET_PACKET_POLICER, _parse_index, (1, 1e9)),
    "silent": _Kind(lib.MRC_SIM_SET_BLACK_HOLE),
    "down": _Kind(lib.MRC_SIM_SET_LINK_DOWN),
    "pause": _Kind(lib.MRC_SIM_SET_PAUSED),
}
_PLACES = ("plane", "host", "leaf", "spine")
_SETTINGS: dict[str, tuple[str, Callable[[str], Any]]] = {
    **{place: (place, _parse_index) for place in _PLACES},
    "direction": ("direction", str),
    "at": ("at", parse_duration),
    "for": ("lasts", parse_duration),
    "every": ("every", parse_duration),
    "by": ("by", parse_duration),
}


@dataclass(frozen=True)
class Fault:
    """One fault on whatever matches all of `plane`, `host`, `leaf` and `spine`.

    Times count from the start of the traffic. Without `at`, the fault is there before the hosts dial.
    """

    kind: str
    value: float = 1
    plane: int | None = None
    host: int | None = None
    leaf: int | None = None
    spine: int | None = None
    direction: str | None = None  # "up", towards the spines, or "down"
    at: float | None = None
    lasts: float | None = None
    every: float | None = None
    by: float = 100e-6  # the longest that a reordered or duplicated packet is late

    @classmethod
    def parse(cls, text: str) -> "Fault":
        """From a description such as `loss=1%,plane=0,at=50us,for=1ms`."""
        (name, has_value, value), *settings = (part.strip().partition("=") for part in text.split(","))
        if name not in _KINDS:
            raise ValueError(f"a fault starts with one of {', '.join(_KINDS)}, not {name!r}")
        parse = _KINDS[name].parse
        if bool(parse) != bool(has_value):
            raise ValueError(f"{name} needs a value" if parse else f"{name} takes no value")
        fields: dict[str, Any] = {"value": parse(value)} if parse else {}
        for key, _, setting in settings:
            if key not in _SETTINGS:
                raise ValueError(f"a fault's settings are {', '.join(_SETTINGS)}, not {key!r}")
            field, parse_setting = _SETTINGS[key]
            fields[field] = parse_setting(setting)
        return cls(name, **fields)

    def __post_init__(self) -> None:
        check_range(self.kind, self.value, *_KINDS[self.kind].bounds)
        for seconds in (self.at, self.lasts, self.every, self.by):
            check_range("a fault's time in seconds", seconds or 0, 0, MAX_SECONDS)
        if self.every is not None and not 0 < (self.lasts or 0) < self.every:
            raise ValueError("a fault that repeats needs a 'for' that is shorter than its 'every'")
        if self.host is not None and (self.leaf, self.spine) != (None, None):
            raise ValueError("a fault is on a host or on switches, not on both")
        on_hosts = self.kind in ("down", "pause")
        if on_hosts and (self.spine, self.direction) != (None, None):
            raise ValueError(f"{self.kind} happens to hosts; 'silent' cuts a spine or one direction")
        if self.kind == "pause" and self.plane is not None:
            raise ValueError("a pause stops a host on all of its planes")
        if self.direction not in (None, "up", "down"):
            raise ValueError(f"a direction is up or down, not {self.direction!r}")

    def check_against(self, network: Network) -> None:
        counts = (network.planes, network.hosts, network.leaves, network.spines if network.leaves > 1 else 0)
        for place, count in zip(_PLACES, counts, strict=True):
            index = getattr(self, place)
            if index is not None and index >= count:
                raise ValueError(f"there is no {place} {index}: the network has {count}, numbered from 0")

    def _hops(self) -> Sequence[int]:
        """The fewest that every packet through the place must cross, so that none is hit twice."""
        up, down = lib.MRC_SIM_HOST_TO_LEAF, lib.MRC_SIM_LEAF_TO_HOST
        if self.spine is not None:
            up, down = lib.MRC_SIM_LEAF_TO_SPINE, lib.MRC_SIM_SPINE_TO_LEAF
        if self.direction:
            return [up if self.direction == "up" else down]
        if self.leaf is not None and self.spine is None:
            return [lib.MRC_SIM_HOST_TO_LEAF, lib.MRC_SIM_SPINE_TO_LEAF]
        is_link = self.host is not None or self.leaf is not None
        return [up, down] if is_link else [down]

    def _amount(self, network: Network, hop: int, active: bool) -> int:
        if self.kind == "rate":
            return round(self.value) if active else network.hop_rates[hop]
        if self.kind == "delay":
            return nanoseconds(network.link_delay + self.value * active)
        if self.kind in ("reorder", "duplicate"):
            return nanoseconds(self.by)
        return round(self.value) * active

    def apply(self, sim: Any, network: Network, active: bool) -> None:
        change = ffi.new("struct mrc_sim_change *", {"kind": _KINDS[self.kind].code})
        for place in _PLACES:
            index = getattr(self, place)
            setattr(change, place, lib.MRC_SIM_ANY if index is None else index)
        change.share = self.value * active
        for hop in self._hops():
            change.hops, change.amount = 1 << hop, self._amount(network, hop, active)
            lib.mrc_sim_apply(sim, change)

    def _switches(self, number: int) -> Iterator[tuple[float, int, bool]]:
        for repeat in range(_MAX_REPEATS if self.every else 1):
            start = (self.at or 0) + repeat * (self.every or 0)
            if repeat or self.at is not None:
                yield start, number, True
            if self.lasts is not None:
                yield start + self.lasts, number, False


class Schedule:
    """Turns faults on and off as time passes."""

    def __init__(self, sim: Any, network: Network, faults: Sequence[Fault]) -> None:
        self._sim, self._network, self._faults = sim, network, faults
        self._active: list[int] = []
        switches = heapq.merge(*(fault._switches(number) for number, fault in enumerate(faults)))
        self._switches = itertools.chain(switches, [(math.inf, 0, False)])
        self._next = next(self._switches)
        for number, fault in enumerate(faults):
            if fault.at is None:
                self._switch(number, True)

    @property
    def next_time(self) -> float:
        return self._next[0]

    def advance_to(self, time: float) -> None:
        while self.next_time <= time:
            self._switch(*self._next[1:])
            self._next = next(self._switches)

    def _switch(self, number: int, active: bool) -> None:
        fault = self._faults[number]
        fault.apply(self._sim, self._network, active)
        if active:
            self._active.append(number)
            return
        self._active.remove(number)
        for other in (self._faults[other] for other in self._active):
            if other.kind == fault.kind:  # it may share links with the one that has just ended
                other.apply(self._sim, self._network, True)
