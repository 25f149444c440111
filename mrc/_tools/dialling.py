"""How `mrc-perf`, `mrc doctor` and `mrc map` find a server, and on what terms they talk to it."""

import argparse
import contextlib
import ipaddress
import re
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from mrc import ConnectError, Connection, Endpoint
from mrc._tools.command import LONGEST_SECONDS, UsageError, between, forbid
from mrc._tools.internals import default_port, endpoint_options
from mrc._util.units import parse_duration

CONNECT_SECONDS = 10.0
_FIRST_WAIT, _WAIT_GROWTH = 0.4, 4  # The second wait outlasts Linux's limit of one ICMP error a second.
_MOST_AT_ONCE = 512
_seconds = between(parse_duration, 0.001, LONGEST_SECONDS)


def add_encryption(parser: argparse.ArgumentParser) -> None:
    summary = "send plain packets; the other end must too (MRC_ENCRYPT=0)"
    parser.add_argument("--no-encrypt", action="store_true", help=summary)


def add_dialling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-p", "--port", type=between(int, 0, 65535), help="the server's UDP port (MRC_PORT, or 4971)")
    add("--interfaces", metavar="LIST", help="use only these interfaces or addresses (MRC_INTERFACES)")
    add("--timeout", type=_seconds, metavar="SECONDS", help="how long to try to connect (10)")
    add_encryption(parser)
    add("-J", "--json", action="store_true", help="print only JSON")


def tool_options(arguments: argparse.Namespace, **given: Any) -> dict[str, Any]:
    """For an endpoint that exposes only scratch memory, and so is public unless it has a secret."""
    options = endpoint_options(encrypt=False if arguments.no_encrypt else None, **given)
    return {"public": "secret" not in options} | options


def named_interfaces(options: dict[str, Any]) -> set[str]:
    """Those that `interfaces` gives by their whole names, and which should therefore be planes."""
    given = options.get("interfaces") or []
    entries = [entry.strip() for entry in (given.split(",") if isinstance(given, str) else given)]
    if entries and entries[0].lstrip("=").startswith("^"):
        return set()
    return {entry.removeprefix("=") for entry in entries} & {name for _, name in socket.if_nameindex()}


def chosen_port(arguments: argparse.Namespace) -> int:
    return default_port() if arguments.port is None else int(arguments.port)


def _without_user(host: str) -> str:
    """As ssh takes it."""
    return re.sub(r"^[\w.-]+@", "", host)


def with_port(host: str, port: int) -> str:
    """Unless it has one."""
    host = _without_user(host)
    with contextlib.suppress(ValueError):
        if "]:" not in host:  # A zone may be any text.
            return f"[{ipaddress.IPv6Address(host.removeprefix('[').removesuffix(']'))}]:{port}"
    return host if ":" in host else f"{host}:{port}"


def chosen_address(host: str, arguments: argparse.Namespace) -> str:
    """HOST may be several addresses of one server, each with or without a port, or a whole `.address`."""
    port = chosen_port(arguments)
    places, mark, instance = host.partition("#")
    given = [_without_user(place.strip()) for place in places.split(",") if place.strip()]
    if not given or not port:
        raise UsageError("a client needs a host, and a port above 0")
    for place in given:
        if prefixed := re.fullmatch(r"([\da-fA-F.:]+)/\d+", place):
            raise UsageError(f"{place} has a prefix length; give the host's address alone, as {prefixed[1]}")
    complete = [with_port(place, port) for place in given]
    if complete == given:
        forbid(arguments, ("port",), f"is one too many: {host} has a port already")
    return ",".join(complete) + mark + instance


def port_of(address: str) -> int:
    return int(address.partition("#")[0].rpartition(":")[2])


class Reached(NamedTuple):
    endpoint: Endpoint
    connection: Connection


def _dial(endpoint: Endpoint, addresses: Sequence[str], seconds: float) -> dict[str, Reached | ConnectError]:
    def dial(address: str) -> Reached | ConnectError:
        try:
            return Reached(endpoint, endpoint.connect(address, timeout=seconds, retry=True))
        except ConnectError as error:
            return error

    pool = ThreadPoolExecutor(_MOST_AT_ONCE)
    try:
        return dict(zip(addresses, pool.map(dial, addresses), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # After Ctrl-C, closing the endpoint ends the rest.


class Dialler:
    """Connects to servers that may not have started yet. `cleanup` closes its endpoints."""

    def __init__(self, options: dict[str, Any], cleanup: contextlib.ExitStack) -> None:
        self._options, self._cleanup = options, cleanup
        self.endpoint = cleanup.enter_context(Endpoint(**options))
        self._borrowed: dict[int, Endpoint] = {}

    def _from_their_port(self, port: int, addresses: list[str], seconds: float) -> dict[str, Reached]:
        """A stateless firewall may admit only packets to mrc's port, at this end too.

        The port is given back unless it helps, since a server may be about to start here.
        """
        try:
            endpoint = self._borrowed.get(port) or Endpoint(port, **self._options)
        except OSError:
            return {}
        reached = {}
        try:
            outcomes = _dial(endpoint, addresses, seconds).items()
            reached = {address: each for address, each in outcomes if isinstance(each, Reached)}
        finally:
            if port not in self._borrowed and reached:
                self._borrowed[port] = self._cleanup.enter_context(endpoint)
            elif port not in self._borrowed:
                endpoint.close()
        return reached

    def connect_all(self, addresses: Sequence[str], timeout: float) -> dict[str, Reached | ConnectError]:
        """Dials them together. Each address has its port."""
        began, wait, pending = time.monotonic(), _FIRST_WAIT, list(addresses)
        outcomes: dict[str, Reached | ConnectError] = {}

        def left() -> float:
            return began + timeout - time.monotonic()

        while pending and (not outcomes or left() > _FIRST_WAIT / 4):
            started, seconds = time.monotonic(), max(min(wait, left()), 0.001)
            outcomes |= _dial(self.endpoint, pending, seconds)
            pending = [address for address in pending if not isinstance(outcomes[address], Reached)]
            if time.monotonic() - started < 0.9 * seconds:
                break  # Whoever is left has refused for good.
            silent = [address for address in pending if "no answer" in str(outcomes[address])]
            for port in {port_of(address) for address in silent if left() > 0}:
                theirs = [address for address in silent if port_of(address) == port]
                outcomes |= self._from_their_port(port, theirs, max(min(wait, left() / 2), 0.001))
            pending = [address for address in pending if not isinstance(outcomes[address], Reached)]
            wait *= _WAIT_GROWTH
        for address in pending:
            total = f" after {time.monotonic() - began:.1f} s:"
            outcomes[address] = ConnectError(re.sub(r" after [\d.]+ s:", total, str(outcomes[address])))
        return outcomes

    def connect(self, address: str, timeout: float | None) -> Reached:
        outcome = self.connect_all([address], timeout or CONNECT_SECONDS)[address]
        if isinstance(outcome, ConnectError):
            raise outcome
        return outcome
