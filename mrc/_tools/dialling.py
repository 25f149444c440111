"""The flags by which `mrc-perf` and `mrc doctor` find a server."""

import argparse
import contextlib
import ipaddress

from mrc._tools.command import LONGEST_SECONDS, UsageError, between, forbid
from mrc._tools.internals import default_port

CONNECT_SECONDS = 10.0
_seconds = between(float, 0.001, LONGEST_SECONDS)


def add_dialling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-p", "--port", type=between(int, 0, 65535), help="the server's UDP port (MRC_PORT, or 4971)")
    add("--interfaces", metavar="LIST", help="use only these interfaces or addresses (MRC_INTERFACES)")
    add("--timeout", type=_seconds, metavar="SECONDS", help="how long to try to connect (10)")
    add("-J", "--json", action="store_true", help="print only JSON")


def chosen_port(arguments: argparse.Namespace) -> int:
    return default_port() if arguments.port is None else int(arguments.port)


def chosen_address(host: str, arguments: argparse.Namespace) -> str:
    """HOST may bring its own port, or be an endpoint's whole `.address`."""
    port = chosen_port(arguments)
    if not host or not port:
        raise UsageError("a client needs a host, and a port above 0")
    with contextlib.suppress(ValueError):
        return f"[{ipaddress.IPv6Address(host.removeprefix('[').removesuffix(']'))}]:{port}"
    if ":" not in host:
        return f"{host}:{port}"
    forbid(arguments, ("port",), f"is one too many: {host} has a port already")
    return host
