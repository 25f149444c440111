"""Frozen records of what an endpoint and its connections have done. Times are in seconds."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any, ClassVar, TypeVar

from mrc._transport.native import CData, array_of, decode, ffi, filled, lib, read_address

_T = TypeVar("_T")

PATH_STATES = ("good", "skip", "assumed_bad", "denied")
PLANE_STATES = ("up", "silent", "link_down", "drained")


@dataclass(frozen=True, slots=True)
class Histogram:
    """`counts[i]` is the number of durations below `bounds[i]` that fit no earlier bucket."""

    bounds: ClassVar[tuple[float, ...]] = (
        *(2**power / 1e6 for power in range(lib.MRC_HISTOGRAM_BUCKETS - 1)),
        math.inf,
    )
    counts: tuple[int, ...]
    sum: float


@dataclass(frozen=True, slots=True)
class PathStats:
    """One EV's scoreboard, in packets. `plane` is an index into the connection's planes."""

    index: int
    plane: int | None
    source_port: int
    flow_label: int
    state: str
    spare: bool
    sent: int
    acknowledged: int
    lost: int
    marked: int
    rtt: float
    rtt_histogram: Histogram


@dataclass(frozen=True, slots=True)
class PlaneStats:
    """`payload` is the packet payload that it carries, and `max_payload` what the two MTUs would allow."""

    interface: str
    local: str
    remote: str
    state: str
    payload: int
    max_payload: int
    bytes_sent: int
    bytes_acknowledged: int
    bytes_received: int
    packets_sent: int
    packets_resent: int
    packets_lost: int
    packets_marked: int
    packets_trimmed: int
    packets_received: int
    window: int
    in_flight: int
    rtt: float
    base_rtt: float
    rtt_histogram: Histogram


@dataclass(frozen=True)
class ConnectionStats:
    """Totals count each payload byte once, however often it was sent."""

    bytes_sent: int
    bytes_acknowledged: int
    bytes_received: int
    packets_sent: int
    packets_resent: int
    packets_lost: int
    packets_received: int
    duplicates: int
    spurious_losses: int
    corrupt_packets: int
    foreign_packets: int
    trimmed_packets: int
    probes_sent: int
    operations: int
    pending: int
    payload: int
    shared_memory: bool
    rtt_histogram: Histogram
    completion_histogram: Histogram
    planes: tuple[PlaneStats, ...]
    _packed_paths: InitVar[bytes] = b""

    def __post_init__(self, _packed_paths: bytes) -> None:
        self.__dict__["_packed"] = _packed_paths

    @functools.cached_property
    def paths(self) -> tuple[PathStats, ...]:
        """Every EV, and each spare that has been used. Built on first use, as there are many."""
        paths = ffi.from_buffer("struct mrc_path_stats[]", self.__dict__["_packed"])
        return tuple(_path(index, path) for index, path in enumerate(paths) if path.sent or not path.spare)


@dataclass(frozen=True, slots=True)
class EndpointStats:
    """The two buffer sizes are in bytes, as the kernel granted them."""

    connections: int
    regions: int
    malformed_packets: int
    unknown_packets: int
    refused_connections: int
    socket_drops: int
    truncated_reads: int
    send_errors: int
    unsegmented_sends: int
    receive_buffer: int
    send_buffer: int


@functools.cache
def _field_names(record: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(record))


def _read_field(native: CData, name: str) -> Any:
    if name.endswith("histogram"):
        histogram = getattr(native, name)
        return Histogram(tuple(histogram.counts), histogram.sum_ns / 1e9)
    return getattr(native, f"{name}_ns") / 1e9 if name.endswith("rtt") else getattr(native, name)


def _read(record: Callable[..., _T], native: CData, **given: Any) -> _T:
    """Fills the fields that are not given from the C record's fields of the same name."""
    return record(
        **{name: _read_field(native, name) for name in _field_names(record) if name not in given}, **given
    )


def _path(index: int, native: CData) -> PathStats:
    plane = native.plane if native.plane < lib.MRC_MAX_PLANES else None
    return _read(PathStats, native, index=index, plane=plane, state=PATH_STATES[native.state])


def read_endpoint_stats(native: CData) -> EndpointStats:
    return _read(EndpointStats, native)


def read_connection_stats(connection: CData, ev_count: int) -> ConnectionStats:
    plane_array, planes = array_of("mrc_plane_stats", lib.MRC_MAX_PLANES)
    path_array, paths = array_of("mrc_path_stats", ev_count)
    totals = filled(lib.mrc_connection_get_stats, connection, "mrc_connection_stats", plane_array, path_array)
    records = tuple(
        _read(
            PlaneStats,
            plane,
            interface=decode(plane.interface),
            local=str(read_address(plane.route.local)),
            remote=str(read_address(plane.route.remote)),
            state=PLANE_STATES[plane.state],
        )
        for plane in planes[0 : totals.plane_count]
    )
    packed = ffi.buffer(paths, totals.path_count * ffi.sizeof("struct mrc_path_stats"))[:]
    return _read(ConnectionStats, totals, planes=records, _packed_paths=packed)
