"""The `[profile]` table: one table of EVs for each endpoint that the host may run."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mrc._profile._fields import EV_BITS, LABEL_BITS, Generator, read_field
from mrc._profile._section import Section, integer, one_of
from mrc._profile._srv6 import MAX_EVS, Fabric, Srv6, read_srv6

MAX_ENDPOINTS = 64
_LOWEST_PORT = 1024  # binding anything lower takes privileges
_DEFAULT_COUNT = 128
_MAX_PATHS = 512  # of an endpoint that picks its own EVs, and adds spares
_DEFAULT_ENDPOINTS = 8
_DEFAULT_FIRST_PORT = 20000  # even the largest default profile stays below Linux's ephemeral ports

_COUNT = integer(1, MAX_EVS)
_ENDPOINTS = integer(1, MAX_ENDPOINTS)
_PORT = integer(_LOWEST_PORT, 0xFFFF)


class EV(NamedTuple):
    source_port: int
    flow_label: int
    interface: str | None


Tables = tuple[tuple[EV, ...], ...]


@dataclass(frozen=True)
class EVProfile:
    mode: str
    format: str
    count: int | None  # None leaves it to the endpoint
    tables: Tables = ()  # by endpoint slot; none in automatic mode
    srv6: Srv6 | None = None
    ways: tuple[tuple[Fabric, tuple[str, ...]], ...] = ()  # by EV: its SRv6 fabric and its way up


def _in_turn(interfaces: Sequence[str], count: int) -> list[str | None]:
    return [interfaces[n % len(interfaces)] if interfaces else None for n in range(count)]


def _counted_off(section: Section, interfaces: Sequence[str | None]) -> Tables:
    """Each EV has a run of ports, one per endpoint, so that one routing rule serves it in all of them."""
    endpoints = section.get("endpoints", _ENDPOINTS, _DEFAULT_ENDPOINTS)
    # Routing rules cannot name port 65535.
    first = section.get(
        "first_port", integer(_LOWEST_PORT, 0xFFFF - endpoints * len(interfaces)), _DEFAULT_FIRST_PORT
    )
    return tuple(
        tuple(EV(first + n * endpoints + slot, 0, interface) for n, interface in enumerate(interfaces))
        for slot in range(endpoints)
    )


def _explicit(section: Section, structured: bool, interfaces: Sequence[str]) -> Tables:
    endpoints = section.get("endpoints", _ENDPOINTS, 1)
    entries = section.tables("evs", 1, MAX_EVS * endpoints)
    count, extra = divmod(len(entries), endpoints)
    if extra:
        raise section.error(
            "evs", f"has {len(entries)} EVs; allowed: an equal share for {endpoints} endpoints"
        )
    evs: dict[int, EV] = {}
    for entry, default in zip(entries, itertools.cycle(_in_turn(interfaces, count))):
        entry.allow(
            ("port", "label", "interface") if structured else ("port", "interface"), " in this format"
        )
        port = entry.need("port", _PORT)
        if port in evs:
            raise entry.error("port", f"{port} appears twice; allowed: a port of its own for each EV")
        label = entry.get("label", integer(0, (1 << LABEL_BITS) - 1), 0)
        evs[port] = EV(port, label, entry.get("interface", one_of(interfaces), default))
    listed = tuple(evs.values())
    return tuple(listed[start : start + count] for start in range(0, len(listed), count))


def _from_fields(section: Section, structured: bool, interfaces: Sequence[str]) -> Tables:
    fields = [read_field(entry) for entry in section.tables("fields", 1, EV_BITS)]
    room = EV_BITS if structured else EV_BITS - LABEL_BITS
    if (width := sum(field.width for field in fields)) > room:
        raise section.error("fields", f"are {width} bits wide; allowed: at most {room} in this format")
    generator = Generator(fields)
    endpoints = section.get("endpoints", _ENDPOINTS, 1)
    count = section.get("count", _COUNT, max(1, min(_DEFAULT_COUNT, generator.ports // endpoints)))
    if count * endpoints > generator.ports:
        problem = f"give {generator.ports} source ports; allowed: at least count times endpoints"
        raise section.error("fields", f"{problem} ({count * endpoints}), since each EV needs its own")
    values = iter(generator)
    planes = _in_turn(interfaces, count)
    tables = []
    for _ in range(endpoints):
        # A plane takes consecutive values. Taking every other one could leave it half of its uplinks.
        evs = {}
        for n in sorted(range(count), key=lambda n: n % max(1, len(interfaces))):
            port, label = divmod(next(values), 1 << LABEL_BITS)
            if port < _LOWEST_PORT:
                problem = f"give the source port {port}; allowed: {_LOWEST_PORT} and above"
                raise section.error(
                    "fields", f"{problem} (set a high bit with the first field's init or min)"
                )
            evs[n] = EV(port, label, planes[n])
        tables.append(tuple(evs[n] for n in range(count)))
    return tuple(tables)


def _with_srv6(section: Section, mode: str, srv6: Srv6) -> EVProfile:
    paths = sum(len(fabric.heads) for fabric in srv6.fabrics)
    if paths > MAX_EVS:
        raise section.error("format", f"the SRv6 fabrics have {paths} paths; allowed: at most {MAX_EVS}")
    by_plane = ([(fabric, head) for head in fabric.heads] for fabric in srv6.fabrics)
    every_way = [way for turn in itertools.zip_longest(*by_plane) for way in turn if way]
    count = section.get("count", integer(paths, MAX_EVS), paths)
    ways = tuple(itertools.islice(itertools.cycle(every_way), count))
    tables = _counted_off(section, [fabric.interface for fabric, _ in ways])
    return EVProfile(mode, "srv6", count, tables, srv6, ways)


def read_evs(top: Section, interfaces: Sequence[str]) -> EVProfile:
    section = top.table("profile").allow(
        ("mode", "format", "count", "endpoints", "first_port", "fields", "evs")
    )
    mode = section.get("mode", one_of(("auto", "explicit", "generated")), "auto")
    form = section.get("format", one_of(("udp", "structured", "srv6")), "udp")

    def allow(*keys: str) -> None:
        with_fields = " with fields" if "fields" in keys else ""
        section.allow(("mode", "format", *keys), f' in mode "{mode}" and format "{form}"{with_fields}')

    if "srv6" in top.values and form != "srv6":
        raise section.error("format", f'is "{form}"; allowed beside an [srv6] table: "srv6"')
    if mode == "auto":
        if form != "udp":
            raise section.error("mode", f'is "auto"; allowed in format "{form}": "explicit", "generated"')
        allow("count")
        return EVProfile(mode, form, section.get("count", integer(1, _MAX_PATHS), None))
    if form == "srv6":
        allow("endpoints", "first_port", *(["count"] if mode == "generated" else []))
        return _with_srv6(section, mode, read_srv6(top.table("srv6"), mode, interfaces))
    if mode == "explicit":
        allow("endpoints", "evs")
        tables = _explicit(section, form == "structured", interfaces)
    elif form == "structured" or "fields" in section.values:
        allow("endpoints", "count", "fields")
        tables = _from_fields(section, form == "structured", interfaces)
    else:
        allow("endpoints", "count", "first_port")
        tables = _counted_off(section, _in_turn(interfaces, section.get("count", _COUNT, _DEFAULT_COUNT)))
    return EVProfile(mode, form, len(tables[0]), tables)
