"""A process's endpoint, and the connections that each of its groups makes on it.

Groups share the sockets and the engine thread but not connections, so one can fail or close alone.
"""

import contextlib
import errno
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mrc import Connection, Endpoint
from mrc._collectives import records, tags
from mrc._collectives.acceptor import Acceptor
from mrc._collectives.best_effort import close_quietly
from mrc._collectives.launch import MAX_RANKS, data_ports, dialled_host
from mrc._collectives.timers import Deadline
from mrc._collectives.tunnel import Tunnel, find_tunnel, host_of
from mrc._errors import ConnectError
from mrc._transport import endpoint_options, handle_of
from mrc._util.text import printable

_MAX_UNCLAIMED = 4096
_DIAL_SECONDS = 3.0
_LOOPBACK_SECONDS = 1.0
_RECORD_POLL_SECONDS = 0.05


def _loopback_identity() -> str:
    """Equal in processes that can reach each other on loopback, but also in clones of one machine."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/thread-self/ns/net').st_ino}"
    except OSError:
        return ""


def _open(options: dict[str, Any]) -> Endpoint:
    ports = data_ports()
    for port in ports[:-1]:
        try:
            return Endpoint(port, **options)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return Endpoint(ports[-1], **options)


class SharedEndpoint:
    """Starts with one reference, and closes its endpoint when the last is released.

    It listens only on `loopback`, from `confining_loopback`, unless the user has chosen interfaces.
    """

    def __init__(self, loopback: str | None = None, **given: Any) -> None:
        options = endpoint_options(**given)
        if loopback and not options.keys() & {"interfaces", "profile"}:
            options["interfaces"] = loopback
        self.endpoint = _open(options)
        self.peer_timeout = handle_of(self.endpoint).peer_timeout
        self._loopback = "" if options.keys() & {"interfaces", "profile"} else _loopback_identity()
        self._interfaces_named = "interfaces" in options
        self._pid = os.getpid()
        self._references = 1
        self._references_lock = threading.Lock()
        self._acceptor = Acceptor(self.endpoint)
        self._acceptor_lock = threading.Lock()
        # By group and rank. Some are for groups that this rank has yet to make.
        self._arrived: dict[tuple[str, int], Connection] = {}

    def acquire(self) -> bool:
        """Adds a reference, unless the endpoint has closed or belongs to the parent of this process."""
        if os.getpid() != self._pid:
            return False
        with self._references_lock:
            self._references += self._references > 0
            return self._references > 0

    def release(self, connections: Iterable[Connection] = ()) -> None:
        with self._references_lock:
            self._references -= 1
            if self._references == 0:
                close_quietly(self.endpoint)  # all connections together, and the port under the lock
                return
        for connection in connections:
            close_quietly(connection)

    def tunnel_to(self, host: str) -> Tunnel | None:
        """The tunnel that a group has to stay in if its ranks meet at `host`."""
        if self._interfaces_named:
            return None
        interfaces = handle_of(self.endpoint).interfaces()
        tunnels = {str(each.address): each.name for each in interfaces if each.tunnel}
        try:
            return find_tunnel(dialled_host(host), tunnels)
        except (socket.gaierror, UnicodeError) as error:
            raise ConnectError(f"cannot resolve {host!r}, where the ranks meet: {error}") from error

    def address_record(self, tunnel: Tunnel | None = None) -> bytes:
        """What another rank needs to dial this one."""
        address, port = self.endpoint.address, self.endpoint.port
        if tunnel:
            places = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in tunnel.offered)
            address = f"{','.join(places)}#{address.partition('#')[2]}"
        return records.encode(address=address, port=port, loopback=self._loopback)

    def join(
        self,
        group: str,
        rank: int,
        size: int,
        record_of: Callable[[int], bytes],
        deadline: Deadline,
        tunnel: Tunnel | None = None,
    ) -> dict[int, Connection]:
        """Dials the lower ranks and accepts the higher ones."""
        if size > MAX_RANKS:
            raise ValueError(f"a group has at most {MAX_RANKS} ranks, not {size}")
        connections: dict[int, Connection] = {}
        try:
            for peer in reversed(range(rank)):
                connections[peer] = self._dial(peer, record_of, deadline, tunnel)
                connections[peer].send(records.encode(group=group, rank=rank), tag=tags.HELLO)
            while missing := self._collect(group, range(rank + 1, size), connections):
                if deadline.passed():
                    raise ConnectError(
                        f"{records.name_ranks(missing)} did not connect to rank {rank} "
                        f"at {self.endpoint.address} within {deadline.timeout:g} s"
                    )
        except BaseException:
            for connection in connections.values():
                connection.abort()
            raise
        return connections

    def _dial(
        self, peer: int, record_of: Callable[[int], bytes], deadline: Deadline, tunnel: Tunnel | None
    ) -> Connection:
        timeout = _DIAL_SECONDS
        while True:
            # Read again for each attempt, since a store may still hold a record from before a restart.
            record = record_of(peer)
            if local := self._loopback_in(record):
                with contextlib.suppress(ConnectError):
                    return self.endpoint.connect(local, timeout=_LOOPBACK_SECONDS)
            attempt = Deadline(deadline.left(timeout))
            try:
                return self.endpoint.connect(
                    self._address_in(record, tunnel), timeout=max(attempt.timeout, 0.1), retry=True
                )
            except (ConnectError, ValueError) as error:
                # A refusal is final, unless it came from a new endpoint whose record is about to be stored.
                refused = not attempt.passed()
                while not attempt.passed() and record_of(peer) == record:
                    time.sleep(_RECORD_POLL_SECONDS)
                if deadline.passed() or (refused and record_of(peer) == record):
                    raise ConnectError(f"cannot reach rank {peer}: {error}") from error
            timeout *= 2

    def _loopback_in(self, record: bytes) -> str | None:
        """Where the rank is if it is on this host, which only an answer from its instance proves."""
        fields = records.decode(record, address=str, port=int, loopback=str)
        places, _, instance = fields["address"].partition("#")
        own = {str(each.address) for each in handle_of(self.endpoint).interfaces()}
        if self._loopback and fields["loopback"] == self._loopback and host_of(places.split(",")[0]) in own:
            return printable(f"127.0.0.1:{fields['port']}#{instance}", records.MAX_TEXT)
        return None

    def _address_in(self, record: bytes, tunnel: Tunnel | None) -> str:
        fields = records.decode(record, address=str, port=int, loopback=str)
        places, _, instance = fields["address"].partition("#")
        if tunnel:
            # A rank that met the others over loopback lists all its addresses.
            inside = [place for place in places.split(",") if tunnel.leads_to(host_of(place))]
            if not inside:
                raise ConnectError(
                    f"the ranks met through the tunnel {tunnel.name}, which does not lead to "
                    f"{printable(places, records.MAX_TEXT)}; to leave it, set MRC_INTERFACES on every rank"
                )
            places = ",".join(inside)
        return printable(f"{places}#{instance}", records.MAX_TEXT)

    def _collect(self, group: str, ranks: range, connections: dict[int, Connection]) -> list[int]:
        """Moves those of `ranks` that have arrived into `connections`, and returns the rest."""
        with self._acceptor_lock:
            if any(rank not in connections and (group, rank) not in self._arrived for rank in ranks):
                for connection, hello in self._acceptor.poll(group=str, rank=int):
                    self._keep((hello["group"], hello["rank"]), connection)
            for rank in ranks:
                if (group, rank) in self._arrived:
                    connections[rank] = self._arrived.pop((group, rank))
        return [rank for rank in ranks if rank not in connections]

    def _keep(self, key: tuple[str, int], connection: Connection) -> None:
        if key in self._arrived:
            self._arrived.pop(key).abort()
        elif len(self._arrived) == _MAX_UNCLAIMED:
            self._arrived.pop(next(iter(self._arrived))).abort()
        self._arrived[key] = connection
