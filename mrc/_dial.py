"""The steps of making a connection that the blocking and asyncio interfaces share."""

import os
import time

from mrc._address import Address, Target, format_address, instance_of, parse, without_own
from mrc._endings import connect_error
from mrc._engine import Engine
from mrc._errors import ConnectError
from mrc._link import Link
from mrc._native import OK, PENDING, failure, ffi, lib, write_address
from mrc._timeouts import Timeout, nanoseconds, seconds

ROUTE_RETRY = 0.05
_LEAST_TIME = 0.001


class Dial:
    def __init__(self, engine: Engine, address: Address, timeout: Timeout) -> None:
        self._engine = engine
        self._tried = ", ".join(format_address(*pair) for pair in parse(address))
        self._instance = instance_of(address)
        self._started = time.monotonic()
        self._deadline = self._started + seconds(timeout)

    def time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def unresolved(self) -> ConnectError:
        return ConnectError(f"cannot connect to {self._tried}: the name did not resolve in time")

    def start(self, owner: object, targets: list[Target], *, blocking: bool) -> Link | None:
        """None if no address has a route yet, as while a host's network is still coming up."""
        engine = self._engine
        if engine.closing:
            raise failure(lib.MRC_E_ENDED, "connect")
        targets = without_own(targets, (nic.address for nic in engine.nics()))
        addresses, handle = ffi.new("struct mrc_address[]", len(targets)), ffi.new("struct mrc_connection **")
        for native, target in zip(addresses, targets, strict=True):
            write_address(native, target.host)
        ports = [target.port for target in targets]
        timeout_ns = nanoseconds(max(self.time_left(), _LEAST_TIME))
        status = lib.mrc_connect(
            engine.handle, addresses, ports, len(targets), self._instance, timeout_ns, handle
        )
        if status == OK:
            return Link(owner, engine, handle[0], blocking=blocking)
        if status == lib.MRC_E_LIMIT:
            limit = lib.MRC_MAX_CONNECTIONS
            raise ConnectError(
                f"cannot connect to {self._tried}: an engine thread holds at most {limit} connections"
            )
        if status < PENDING:
            raise failure(status, "connect")
        if self.time_left() == 0:
            raise ConnectError(f"cannot connect to {self._tried}: {os.strerror(status)}")
        return None

    def failed(self, link: Link) -> ConnectError:
        return connect_error(link.info(), self._tried, time.monotonic() - self._started)
