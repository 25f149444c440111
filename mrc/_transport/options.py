"""Turns an Endpoint's arguments into the library's options, which check their values."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from mrc._transport.native import NULL, CData, check, decode, encode, ffi, lib, owning

if TYPE_CHECKING:
    from mrc._profile import EV, Profile

Interfaces: TypeAlias = str | Iterable[str] | None


def integer(name: str, value: object) -> int:
    try:
        return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None


def switch(name: str, value: object) -> int | None:
    """Strict, since the string "0" is true."""
    if value is not None and value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return None if value is None else int(bool(value))


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """For what has to fit a C type before the library can check it."""
    number = integer(name, value)
    if not low <= number <= high:
        raise ValueError(f"{name} is {number}; allowed: {low} to {high}")
    return number


class Options:
    def __init__(self, values: dict[str, object] | None = None) -> None:
        made = ffi.new("mrc_options **")
        check(lib.mrc_options_create(made))
        self.pointer: CData = owning(made[0], lib.mrc_options_release)
        self.update(values or {})

    def update(self, values: dict[str, object]) -> None:
        """Skips None."""
        for key, value in values.items():
            if key == "secret" and value is not None:
                self._set_secret(value)
            elif value is not None:
                check(lib.mrc_options_set(self.pointer, key.encode(), encode(str(value))))

    def _set_secret(self, secret: object) -> None:
        if not isinstance(secret, str | bytes | bytearray):
            raise TypeError(f"secret must be str or bytes, not {type(secret).__name__}")
        key = secret.encode(errors="surrogateescape") if isinstance(secret, str) else bytes(secret)
        check(lib.mrc_options_set_secret(self.pointer, key, len(key)))

    def from_environment(self, key: str) -> str | None:
        check(lib.mrc_options_read_environment(self.pointer, key.encode()))
        value = lib.mrc_options_get(self.pointer, key.encode())
        return decode(value) if value else None

    def add_evs(self, table: "Sequence[EV]") -> None:
        for port, label, interface in table:
            check(lib.mrc_options_add_ev(self.pointer, port, label, encode(interface) if interface else NULL))


def joined(items: Iterable[object] | None) -> str | None:
    return items if items is None or isinstance(items, str) else ",".join(map(str, items))


def profile_values(profile: "Profile") -> dict[str, object]:
    congestion = profile.congestion
    return {
        "paths": None if profile.tables else profile.count,
        "denied": joined(profile.denied),
        "target_delay_ns": congestion.target_delay_ns,
        "initial_window": congestion.initial_window_bytes,
        "max_window": congestion.max_window_bytes,
        "link_rate": congestion.link_bits_per_second,
        "gamma": congestion.gamma,
        "max_md_jump": congestion.max_md_jump,
        **{f"dscp.{name}": point for name, point in profile.dscp.items()},
    }
