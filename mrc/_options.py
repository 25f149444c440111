"""Checks an Endpoint's arguments and turns them into the C options."""

import ipaddress
import math
import operator
import os
import secrets
import socket
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from mrc._native import CData, ffi, lib, write_address
from mrc._timeouts import Timeout, nanoseconds, seconds

if TYPE_CHECKING:
    from mrc._profile import EV, Profile

Interfaces: TypeAlias = str | Iterable[str] | None

_STATELESS_LABELS = 0x80000  # Linux keeps the upper half of the flow labels for itself


def whole_number(name: str, value: object, low: int, high: int) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not low <= number <= high:
        raise ValueError(f"{name} is {number}; allowed: {low} to {high}")
    return number


def device_index(name: str) -> int:
    try:
        return socket.if_nametoindex(name)
    except (OSError, ValueError):
        known = ", ".join(known for _, known in socket.if_nameindex())
        raise ValueError(f"there is no interface {name!r}; this host has {known}") from None


def interface_words(interfaces: Interfaces) -> list[str]:
    given = interfaces.split(",") if isinstance(interfaces, str) else interfaces or ()
    words = list(dict.fromkeys(word for item in given if (word := str(item).strip())))
    if interfaces is not None and not 0 < len(words) <= lib.MRC_MAX_NICS:
        raise ValueError(
            f"interfaces lists {len(words)} names or addresses; allowed: 1 to {lib.MRC_MAX_NICS}"
        )
    return words


def _restrict(options: CData, words: Sequence[str]) -> None:
    options.config.restricted = bool(words)
    for word in words:
        try:
            address = ipaddress.ip_address(word.strip("[]"))
        except ValueError:
            device_index(word)
            options.device_names[options.device_count] = os.fsencode(word)
            options.device_count += 1
        else:
            write_address(options.addresses[options.address_count], address)
            options.address_count += 1


def _set_threads(options: CData, threads: int, cpus: Iterable[int] | None) -> None:
    options.config.shard_count = threads = whole_number("threads", threads, 1, lib.MRC_MAX_SHARDS)
    if cpus is None:
        return
    chosen = [whole_number("a CPU", cpu, 0, min(os.cpu_count() or 1, 1024) - 1) for cpu in cpus]
    if not chosen:
        raise ValueError("cpus is empty; leave it out to let the threads run anywhere")
    for thread in range(threads):
        options.cpus[thread] = chosen[thread % len(chosen)]


def _apply_profile(config: CData, profile: "Profile") -> None:
    given = profile.congestion
    parameters = {
        "target_delay_ns": given.target_delay_ns,
        "initial_window": given.initial_window_bytes,
        "max_window": given.max_window_bytes,
        "link_rate": given.link_bits_per_second,
        "gamma": given.gamma,
        "max_md_jump": given.max_md_jump,
    }
    for name, value in parameters.items():
        if value is not None:
            setattr(config.congestion, name, value)
    dscp = config.dscp
    for name, point in {"retransmit": profile.dscp.get("data", dscp.data), **profile.dscp}.items():
        setattr(dscp, name, point)
    if clash := {dscp.trimmed, dscp.trimmed_last_hop} & {dscp.data, dscp.retransmit, dscp.control}:
        raise ValueError(
            f"{profile.file}: DSCP {min(clash)} would mark both whole and trimmed packets; "
            "set dscp.trimmed and dscp.trimmed_last_hop to classes of their own"
        )


def set_evs(config: CData, paths: int, table: "Sequence[EV] | None") -> None:
    """Without a table the kernel picks the ports, and a quarter as many again are spares."""
    config.paths = len(table) if table else paths
    config.ev_count = len(table) if table else paths + paths // 4
    for index in range(config.ev_count):
        ev = config.evs[index]
        if table:
            ev.source_port, ev.flow_label, interface = table[index]
            ev.device = device_index(interface) if interface else 0
        else:
            ev.flow_label = 1 + secrets.randbelow(_STATELESS_LABELS - 1)


def build(
    *,
    port: int | None,
    interfaces: Sequence[str],
    burst: int | None,
    authenticated: bool,
    peer_timeout: Timeout,
    profile: "Profile | None",
    threads: int,
    cpus: Iterable[int] | None,
    receive_buffer: int | None,
) -> CData:
    """Everything but the EVs."""
    options = ffi.new("struct mrc_options *")
    lib.mrc_options_defaults(options)
    config = options.config
    config.listening = port is not None
    config.port = 0 if port is None else whole_number("port", port, 0, 65535)
    config.authenticated = authenticated
    if burst is not None:
        config.burst = min(whole_number("burst", burst, 1, 1024), lib.MRC_MAX_BURST)
    timeout = seconds(peer_timeout)
    if not 0.01 <= timeout < math.inf:
        raise ValueError(f"peer_timeout is {peer_timeout!r}; allowed: a finite time of at least 0.01 s")
    config.peer_timeout_ns = nanoseconds(timeout)
    if receive_buffer is not None:
        options.socket_buffer = whole_number("receive_buffer", receive_buffer, 4096, 1 << 30)
    _restrict(options, interfaces)
    _set_threads(options, threads, cpus)
    if profile is not None:
        _apply_profile(config, profile)
    return options
