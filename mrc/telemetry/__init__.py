"""An endpoint's statistics and events for other programs: as Prometheus metrics, and as JSON lines."""

from mrc.telemetry._lines import JsonLinesWriter
from mrc.telemetry._prometheus import PrometheusCollector, PrometheusServer

__all__ = ["JsonLinesWriter", "PrometheusCollector", "PrometheusServer"]
