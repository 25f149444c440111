"""Prometheus metrics, read from the engine at each scrape. Nothing runs between scrapes."""

import itertools
import math
import threading
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from mrc._transport import (
    PATH_STATES,
    BaseEndpoint,
    EndpointHandle,
    Histogram,
    Record,
    handle_of,
    whole_number,
)
from mrc._util.text import printable
from mrc.telemetry import _metrics
from mrc.telemetry._source import checked_limits

if TYPE_CHECKING:
    from prometheus_client import Metric as Family

_Labels = dict[str, str]
_Counts = dict[tuple[str, ...], list[int]]  # each histogram's buckets, by its name and label values

_BOUNDS = ["+Inf" if bound == math.inf else repr(bound) for bound in Histogram.bounds]
_WRAP = 2**32


def prometheus_client() -> ModuleType:
    try:
        import prometheus_client
    except ImportError as error:
        raise ImportError(
            "Prometheus metrics need prometheus_client: pip install 'mrc-transport[prometheus]'"
        ) from error
    return prometheus_client


class Scrape:
    def __init__(self, earlier: _Counts) -> None:
        self.families: dict[str, Family] = {}
        self.counts: _Counts = {}
        self._earlier = earlier
        self._new_family = prometheus_client().Metric

    def family(self, scope: str, metric: _metrics.Metric) -> "Family":
        name = f"mrc_{scope}_{metric.name}"
        if name not in self.families:
            self.families[name] = self._new_family(name, metric.help, metric.kind)
        return self.families[name]

    def add(self, scope: str, metrics: Iterable[_metrics.Metric], record: Record, labels: _Labels) -> None:
        for metric in metrics:
            family, value = self.family(scope, metric), record[metric.field]
            if metric.kind == "histogram":
                self._add_histogram(family, value, labels)
            else:
                family.add_sample(family.name + "_total" * (metric.kind == "counter"), labels, value)

    def _add_histogram(self, family: "Family", histogram: Record, labels: _Labels) -> None:
        key, counts = (family.name, *labels.values()), histogram["counts"]
        if earlier := self._earlier.get(key):  # The engine's buckets have 32 bits, and wrap.
            counts = [old + (new - old) % _WRAP for old, new in zip(earlier, counts, strict=True)]
        self.counts[key] = counts
        for bound, below in zip(_BOUNDS, itertools.accumulate(counts), strict=True):
            family.add_sample(f"{family.name}_bucket", {**labels, "le": bound}, below)
        family.add_sample(f"{family.name}_count", labels, sum(counts))
        family.add_sample(f"{family.name}_sum", labels, histogram["sum"])

    def add_endpoint(self, port: int, event_counts: tuple[dict[str, int], int], reading: Record) -> None:
        totals, labels = reading["totals"], {"port": str(port)}
        self.add("endpoint", _metrics.TOTALS, totals, labels)
        self.add("endpoint", _metrics.ENDPOINT, reading["endpoint"], labels)
        unlisted = max(0, totals["open"] - len(reading["connections"]))
        self.add("endpoint", [_metrics.UNLISTED], {"count": unlisted}, labels)
        events, missed = event_counts
        for kind, count in events.items():
            self.add("endpoint", [_metrics.EVENTS], {"count": count}, {**labels, "kind": kind})
        self.add("endpoint", [_metrics.MISSED_EVENTS], {"count": missed}, labels)
        for plane in totals["planes"]:
            named = {**labels, "interface": printable(plane["interface"]), "local": plane["local"]}
            self.add("plane", _metrics.PLANE, plane, named)
            for state, count in plane["states"].items():
                self.add("plane", [_metrics.PLANE_STATE], {"count": count}, {**named, "state": state})
        for connection in reading["connections"]:
            named = {**labels, "connection": str(connection["id"]), "peer": connection["peer"]}
            self._add_connection(connection, named)

    def _add_connection(self, connection: Record, labels: _Labels) -> None:
        self.add("connection", _metrics.CONNECTION, connection, labels)
        interfaces = dict(enumerate(printable(plane["interface"]) for plane in connection["planes"]))
        for path in connection["paths"]:
            named = {**labels, "interface": interfaces.get(path["plane"], ""), "path": str(path["index"])}
            self.add("path", _metrics.PATH, {**path, "state": PATH_STATES.index(path["state"])}, named)


class PrometheusCollector:
    """A collector for `prometheus_client.REGISTRY.register`, or any other registry's.

    Each endpoint's totals and planes count every connection that it has had. Up to `connections` open ones
    also have series of their own, until they end, and the first `paths` of those have series for each path.
    """

    def __init__(self, *endpoints: BaseEndpoint, connections: int = 32, paths: int = 0) -> None:
        prometheus_client()
        if not endpoints:
            raise TypeError("expected at least one endpoint")
        self._connections, self._paths = checked_limits(connections, paths)
        self._listed: dict[EndpointHandle, list[int]] = {handle_of(endpoint): [] for endpoint in endpoints}
        if len({handle.port for handle in self._listed}) < len(self._listed):
            raise ValueError("two of the endpoints have the same port, so their series would be the same")
        self._counts: _Counts = {}
        self._lock = threading.Lock()

    def describe(self) -> Iterable["Family"]:
        """The names that it uses, so that a registry refuses a second collector that would repeat them."""
        scrape = Scrape({})
        for scope, metrics in (
            ("endpoint", _metrics.TOTALS),
            ("plane", _metrics.PLANE),
            ("connection", _metrics.CONNECTION),
            ("path", _metrics.PATH),
        ):
            for metric in metrics:
                scrape.family(scope, metric)
        return list(scrape.families.values())

    def collect(self) -> Iterable["Family"]:
        with self._lock:
            scrape = Scrape(self._counts)
            for handle, listed in self._listed.items():
                if handle.is_inherited():  # It is the parent's to report.
                    continue
                reading = handle.snapshot(connections=self._connections, paths=self._paths, first=listed)
                listed[:] = [connection["id"] for connection in reading["connections"]]
                scrape.add_endpoint(handle.port, handle.event_counts(), reading)
            self._counts = scrape.counts
        return list(scrape.families.values())


class PrometheusServer:
    """Serves a `PrometheusCollector` of the endpoints over HTTP, from a thread. Port 0 picks one."""

    def __init__(
        self,
        *endpoints: BaseEndpoint,
        port: int,
        host: str = "127.0.0.1",
        connections: int = 32,
        paths: int = 0,
    ) -> None:
        registry = prometheus_client().CollectorRegistry()
        registry.register(PrometheusCollector(*endpoints, connections=connections, paths=paths))
        port = whole_number("port", port, 0, 65535)
        try:
            self._server: Any = prometheus_client().start_http_server(port, host, registry)[0]
        except OSError as error:
            raise OSError(
                error.errno, f"cannot serve metrics on {host} port {port}: {error.strerror}"
            ) from None

    @property
    def port(self) -> int:
        """The TCP port."""
        return int(self._server.server_port)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
