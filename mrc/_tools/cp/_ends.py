"""Runs either end of a copy, in the user's own process or in the agent that a remote shell starts."""

import dataclasses
import json
import select
import struct
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import mrc
from mrc._tools.cp._orders import Orders
from mrc._tools.cp._receiver import Receiver
from mrc._tools.cp._sender import Sender
from mrc._tools.cp._tally import Tally
from mrc._tools.cp._wire import VERSION, CopyFailed

PREFIX = b"mrc-cp "  # tells the agent's lines from what a login script prints
_DIAL_SECONDS = 4.0
_REPORT_SECONDS = 0.2
_MALFORMED = ValueError, LookupError, TypeError, OverflowError, RecursionError, struct.error


def open_endpoint(orders: Orders, port: int | None = None) -> mrc.Endpoint:
    try:
        return mrc.Endpoint(port, secret=orders.secret, interfaces=orders.interfaces)
    except ValueError as error:
        raise CopyFailed(str(error)) from None


def dial(endpoint: mrc.Endpoint, addresses: list[str]) -> mrc.Connection:
    """By the name that the shell used, which works through NAT; else by the agent's own addresses."""
    reasons = []
    for address in addresses:
        try:
            return endpoint.connect(address, _DIAL_SECONDS)
        except (mrc.ConnectError, ValueError) as error:
            reasons.append(str(error))
    raise CopyFailed(
        f"the shell works, but UDP does not; name a port that is open with --udp-port ({'; '.join(reasons)})"
    )


def run_end(connection: mrc.Connection, sends: bool, orders: Orders, tally: Tally) -> None:
    """The outcome travels on the connection, since the shell's may be on a plane that has died."""
    began = time.monotonic()
    try:
        (Sender if sends else Receiver)(connection, orders, tally).run()
    except BaseException as error:
        connection.abort()
        if isinstance(error, _MALFORMED):
            raise CopyFailed(f"{connection.peer} does not follow the protocol of mrc cp: {error}") from error
        if isinstance(error, mrc.PeerLost | mrc.ConnectionClosed):
            raise CopyFailed(f"{error}; the same command resumes the copy") from error
        raise
    finally:
        tally.counts.seconds = time.monotonic() - began
    with suppress(mrc.Error):  # every file is settled
        connection.close()


def _say(kind: str, value: Any) -> None:
    sys.stdout.buffer.write(b"\n" + PREFIX + json.dumps([kind, value]).encode() + b"\n")
    sys.stdout.buffer.flush()


def _accept(endpoint: mrc.Endpoint) -> mrc.Connection:
    while not select.select([sys.stdin], [], [], 0)[0]:
        with suppress(TimeoutError):
            return endpoint.accept(0.2)
    raise CopyFailed("nobody connected")


def _report(tally: Tally, connection: mrc.Connection, finished: threading.Event) -> None:
    try:
        while not finished.wait(_REPORT_SECONDS):
            _say("counts", dataclasses.asdict(tally.counts))
    except OSError:  # the user has gone
        connection.abort()


def _dial_and_report(request: dict[str, Any], orders: Orders) -> None:
    """Between two other hosts, the one that dials speaks for both."""
    tally, finished = Tally(lambda text: _say("problem", text)), threading.Event()
    with open_endpoint(orders) as endpoint:
        connection = dial(endpoint, request["dial"])
        reporter = threading.Thread(target=_report, args=(tally, connection, finished))
        reporter.start()
        try:
            run_end(connection, request["sends"], orders, tally)
        finally:
            finished.set()
            reporter.join()
            _say("counts", dataclasses.asdict(tally.counts))
    _say("done", None)


def serve() -> int:
    """The agent. Its key and its paths come on stdin, where neither a shell nor `ps` sees them."""
    _say("version", VERSION)
    try:
        request = json.loads(sys.stdin.buffer.readline())
        orders = Orders(**request["orders"])
    except (ValueError, LookupError, TypeError):
        raise CopyFailed("--agent is for the far end of a copy, which mrc cp starts by itself") from None
    try:
        if "dial" in request:
            _dial_and_report(request, orders)
        else:
            with open_endpoint(orders, request["port"]) as endpoint:
                _say("listening", [endpoint.port, endpoint.address])
                run_end(_accept(endpoint), request["sends"], orders, Tally(lambda _: None))
    except (mrc.Error, OSError) as error:
        with suppress(OSError):
            _say("failed", str(error))
        return 1
    return 0
