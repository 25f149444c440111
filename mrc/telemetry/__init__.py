"""An endpoint's statistics and events for other programs: as Prometheus metrics, and as JSON lines."""

from mrc.telemetry._lines import JsonLinesWriter
from mrc.telemetry._lines import LineFormatter as LineFormatter  # for `mrc top`
from mrc.telemetry._lines import format_line as format_line
from mrc.telemetry._prometheus import PrometheusCollector, PrometheusServer
from mrc.telemetry._prometheus import Scrape as Scrape  # for `mrc metrics`
from mrc.telemetry._prometheus import prometheus_client as prometheus_client

__all__ = ["JsonLinesWriter", "PrometheusCollector", "PrometheusServer"]
