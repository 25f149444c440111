"""An endpoint's statistics as plain data, for the control socket and `mrc.telemetry`.

The fields are those of the records in `_stats`. They are read straight from C, because building the records
and converting them takes many times as long, and holds the GIL meanwhile.
"""

import dataclasses
import operator
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mrc._address import format_address
from mrc._native import OK, CData, check, ffi, lib, read_address
from mrc._stats import PATH_STATES, PLANE_STATES, ConnectionStats, PathStats, PlaneStats

if TYPE_CHECKING:
    from mrc._engine import Engine

MOST_WITH_PATHS = 256  # connections whose paths one reading may list
Record = dict[str, Any]


class _Layout:
    """Copies the fields of one kind of C record."""

    def __init__(self, record: Any, without: Iterable[str]) -> None:
        names = [field.name for field in dataclasses.fields(record) if field.name not in without]
        self._histograms = [name for name in names if name.endswith("histogram")]
        self._times = [name for name in names if name.endswith("rtt")]
        self._numbers = [name for name in names if name not in self._histograms + self._times]
        self._get_numbers = operator.attrgetter(*self._numbers)

    def read(self, native: CData, **given: Any) -> Record:
        given.update(zip(self._numbers, self._get_numbers(native), strict=True))
        for name in self._times:
            given[name] = getattr(native, f"{name}_ns") / 1e9
        for name in self._histograms:
            histogram = getattr(native, name)
            counts = ffi.unpack(histogram.counts, lib.MRC_HISTOGRAM_BUCKETS)
            given[name] = {"counts": counts, "sum": histogram.sum_ns / 1e9}
        return given


_PLANE_TEXTS = ("interface", "local", "remote", "state")
_CONNECTION = _Layout(ConnectionStats, without=["planes"])
_PLANE = _Layout(PlaneStats, without=_PLANE_TEXTS)
_PATH = _Layout(PathStats, without=["index", "plane", "state"])
_CONNECTION_SUM = _Layout(ConnectionStats, without=["planes", "payload"])
_PLANE_SUM = _Layout(
    PlaneStats, without=[*_PLANE_TEXTS, "payload", "max_payload", "window", "rtt", "base_rtt"]
)


class _Reading:
    """One look at an endpoint. Connections share its buffers, and mostly their routes."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._info = ffi.new("struct mrc_connection_info *")
        self._totals = ffi.new("struct mrc_connection_stats *")
        self._planes = ffi.new("struct mrc_plane_stats[]", lib.MRC_MAX_PLANES)
        self._paths = ffi.new("struct mrc_path_stats[]", engine.ev_count)
        self._interfaces: dict[int, str] = {}
        self._addresses: dict[bytes, str] = {}

    def _address(self, address: CData) -> str:
        key = ffi.buffer(address.bytes)[:]
        if key not in self._addresses:
            self._addresses[key] = str(read_address(address))
        return self._addresses[key]

    def _near_end(self, route: CData) -> Record:
        if route.device not in self._interfaces:
            self._interfaces[route.device] = self._engine.interface_of(route)
        return {"interface": self._interfaces[route.device], "local": self._address(route.local)}

    def _plane(self, plane: CData) -> Record:
        ends = {**self._near_end(plane.route), "remote": self._address(plane.route.remote)}
        return _PLANE.read(plane, **ends, state=PLANE_STATES[plane.state])

    def _path(self, index: int, path: CData) -> Record:
        plane = path.plane if path.plane < lib.MRC_MAX_PLANES else None
        return _PATH.read(path, index=index, plane=plane, state=PATH_STATES[path.state])

    def connection(self, number: int, with_paths: bool) -> Record | None:
        info, totals = self._info, self._totals
        status = lib.mrc_endpoint_inspect(
            self._engine.handle, number, info, totals, self._planes, self._paths if with_paths else ffi.NULL
        )
        if status != OK or not info.established:
            return None
        peer = format_address(read_address(info.route.remote), info.peer_port)
        record = _CONNECTION.read(totals, id=number, peer=peer)
        record["planes"] = [self._plane(plane) for plane in self._planes[0 : totals.plane_count]]
        record["paths"] = [
            self._path(index, path)
            for index, path in enumerate(self._paths[0 : totals.path_count if with_paths else 0])
            if path.sent or not path.spare
        ]
        return record

    def totals(self) -> Record:
        totals = ffi.new("struct mrc_totals *")
        check(lib.mrc_endpoint_get_totals(self._engine.handle, totals), "read statistics")
        record = _CONNECTION_SUM.read(totals.sum, open=totals.open, opened=totals.opened)
        record["planes"] = [
            _PLANE_SUM.read(
                plane.sum,
                **self._near_end(plane.sum.route),
                states=dict(zip(PLANE_STATES, plane.states, strict=True)),
            )
            for plane in totals.planes[0 : totals.plane_count]
        ]
        return record


def _connection_ids(engine: "Engine") -> list[int]:
    """Each engine thread's connections in turn, oldest first. Some may not be established yet."""
    ids = ffi.new("uint32_t[]", lib.MRC_MAX_CONNECTIONS * engine.threads)
    return list(ffi.unpack(ids, lib.mrc_endpoint_list(engine.handle, ids, len(ids))))


def snapshot(
    engine: "Engine",
    *,
    paths: int | None = None,
    connections: int | None = None,
    first: Iterable[int] = (),
) -> Record:
    """Lists up to `connections`, the ids in `first` before the rest. The first `paths` list their paths."""
    reading = _Reading(engine)
    listed: list[Record] = []
    for number in dict.fromkeys([*first, *_connection_ids(engine)]):
        if len(listed) == connections:
            break
        if record := reading.connection(number, with_paths=paths is None or len(listed) < paths):
            listed.append(record)
    return {
        "time": time.time(),
        "monotonic": time.monotonic(),
        "pid": engine.pid,
        "port": engine.port,
        "endpoint": dataclasses.asdict(engine.stats()),
        "denied": sorted(engine.denied),
        "drained": sorted(engine.drained),
        "totals": reading.totals(),
        "connections": listed,
    }
