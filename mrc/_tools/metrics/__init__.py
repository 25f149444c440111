"""`mrc metrics`: Prometheus metrics of processes that serve none themselves, such as NCCL and MPI ranks."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterable
from typing import Any

from mrc import Error
from mrc._tools.admin_client import MOST_WITH_PATHS, list_endpoints, talking_to
from mrc._tools.command import between
from mrc._tools.internals import Scrape, prometheus_client

__all__ = ["configure", "run"]


class _Collector:
    """Finds the endpoints at each scrape, so that one server outlasts any number of jobs."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._pid = arguments.pid
        self._query = {"command": "stats", "connections": arguments.connections, "paths": arguments.paths}
        self._counts: dict[str, Any] = {}
        self._lock = threading.Lock()

    def collect(self) -> Iterable[Any]:
        families: dict[str, Any] = {}
        counts = {}
        with self._lock:
            for endpoint in {
                each.port: each for each in list_endpoints() if self._pid in (None, each.pid)
            }.values():
                scrape = Scrape(self._counts.get(endpoint.name, {}))
                try:
                    with talking_to(endpoint) as client:
                        events = client.request({"command": "events", "after": 2**63})
                        reading = client.request(self._query)
                        scrape.add_endpoint(endpoint.port, (events["counts"], events["missed"]), reading)
                except Error as error:  # It has just ended, or is another user's.
                    print(f"mrc: {error}", file=sys.stderr)
                    continue
                counts[endpoint.name] = scrape.counts
                for name, family in scrape.families.items():
                    if families.setdefault(name, family) is not family:
                        families[name].samples += family.samples
            self._counts = counts
        return families.values()


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "pid",
        nargs="?",
        type=int,
        metavar="PID",
        help="only this process (default: all in this network namespace)",
    )
    add("--serve", type=between(int, 0, 65535), metavar="PORT", help="serve HTTP, instead of printing once")
    add("--host", default="127.0.0.1", help="the address to serve on (default: 127.0.0.1)")
    for name, default, most, summary in [
        ("connections", 32, 65536, "connections of an endpoint have series of their own"),
        ("paths", 0, MOST_WITH_PATHS, "of those have series for each path"),
    ]:
        add(
            f"--{name}",
            type=between(int, 0, most),
            default=default,
            metavar="N",
            help=f"how many {summary} (default: {default})",
        )


def run(arguments: argparse.Namespace) -> int:
    try:
        client = prometheus_client()
    except ImportError as error:
        raise Error(str(error)) from None
    registry = client.CollectorRegistry()
    registry.register(_Collector(arguments))
    if arguments.serve is None:
        if not (text := client.generate_latest(registry).decode()):
            raise Error("no such endpoint answers in this network namespace")
        sys.stdout.write(text)
        return 0
    server, _ = client.start_http_server(arguments.serve, arguments.host, registry)
    print(f"serving metrics on {arguments.host} port {server.server_port}", flush=True)
    signal.pause()
    return 0
