"""A process's endpoint, on which each of its groups makes connections.

Groups share the sockets and the engine thread but not connections, so one can fail or close alone.
"""

import errno
import hashlib
import ipaddress
import os
import socket
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mrc import Endpoint
from mrc._collectives import records
from mrc._collectives.best_effort import close_quietly
from mrc._collectives.context import Context
from mrc._collectives.launch import MAX_RANKS, data_ports, dialled_host
from mrc._collectives.membership import Membership
from mrc._collectives.timers import Deadline
from mrc._collectives.tunnel import Tunnel, find_tunnel, host_of
from mrc._errors import ConnectError, ConnectionClosed, PeerLost
from mrc._transport import endpoint_options, handle_of
from mrc._util.text import printable

_MOST_TRANSLATED = 4


def _place(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_elsewhere(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_link_local)


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()


def _host_identity(endpoint: Endpoint) -> str:
    """Equal for the ranks of one host. It is only a hint, since clones can be alike in all this."""
    addresses = sorted(str(each.address) for each in handle_of(endpoint).interfaces())
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return _digest(boot, os.stat("/proc/thread-self/ns/net").st_ino, addresses).hex()
    except OSError:
        return _digest(socket.gethostname(), addresses).hex()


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
        self._host = _host_identity(self.endpoint)
        self._has_loopback = not options.keys() & {"interfaces", "profile"}
        self._interfaces_named = "interfaces" in options
        self._pid = os.getpid()
        self._references = 1
        self._references_lock = threading.Lock()
        try:
            self.context = Context(self.endpoint)
        except BaseException:
            close_quietly(self.endpoint)
            raise

    def acquire(self) -> bool:
        """Adds a reference, unless the endpoint has closed or belongs to the parent of this process."""
        if os.getpid() != self._pid:
            return False
        with self._references_lock:
            self._references += self._references > 0
            return self._references > 0

    def release(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._references_lock:
            self._references -= 1
            if self._references == 0:
                self.context.close()
                close_quietly(self.endpoint)  # the port too, under the lock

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

    def address_record(self, tunnel: Tunnel | None = None, met_at: Iterable[str] = ()) -> bytes:
        """What another rank needs to dial this one. Those that `met_at` an address which this host lacks came
        through a translator, and may find the data's port published there too."""
        port = self.endpoint.port
        listed, _, instance = self.endpoint.address.partition("#")
        places = listed.split(",")
        if tunnel:
            places = [_place(host, port) for host in tunnel.offered]
        elif not self._interfaces_named:
            outside = sorted(host for host in set(met_at) if _is_elsewhere(host))[:_MOST_TRANSLATED]
            places = list(dict.fromkeys([_place(host, port) for host in outside] + places))
        address = f"{','.join(places)}#{instance}"
        return records.encode(address=address, port=port, host=self._host, loopback=self._has_loopback)

    def address_in(self, record: bytes, tunnel: Tunnel | None) -> str:
        """For a rank that seems to be on this host, loopback comes first. The transport leaves out the
        addresses that this host has, and takes only an answer from the rank's instance."""
        fields = records.decode(record, address=str, port=int, host=str, loopback=bool)
        listed, _, instance = fields["address"].partition("#")
        places = listed.split(",")
        if tunnel:  # a rank that met the others over loopback lists all its addresses
            places = [place for place in places if tunnel.leads_to(host_of(place))]
        if self._has_loopback and fields["loopback"] and fields["host"] == self._host:
            places.insert(0, f"127.0.0.1:{fields['port']}")
        if tunnel and not places:
            raise ConnectError(
                f"the ranks met through the tunnel {tunnel.name}, which does not lead to "
                f"{printable(listed, records.MAX_TEXT)}; to leave it, set MRC_INTERFACES on every rank"
            )
        return printable(f"{','.join(places)}#{instance}", records.MAX_TEXT)

    def start(self, group: str, rank: int, cards: list[bytes], tunnel: Tunnel | None) -> Membership:
        """Starts joining. Every rank listens already, but may make its part of the group later."""
        if len(cards) > MAX_RANKS:
            raise ValueError(f"a group has at most {MAX_RANKS} ranks, not {len(cards)}")
        members = []
        for peer, card in enumerate(cards):
            try:
                members.append(
                    (self.address_in(card, None if peer == rank else tunnel), records.decode(card)["host"])
                )
            except ConnectError as error:
                raise ConnectError(f"cannot reach rank {peer}: {error}") from None
        with self.context.lock:
            return Membership(
                self.endpoint, self.context.pointer, int.from_bytes(_digest(group, cards)), rank, members
            )

    def join(
        self,
        group: str,
        rank: int,
        size: int,
        record_of: Callable[[int], bytes],
        deadline: Deadline,
        tunnel: Tunnel | None = None,
    ) -> Membership:
        """Returns when this rank's neighbours have joined. If it fails, it may be tried again."""
        membership = self.start(group, rank, list(map(record_of, range(size))), tunnel)
        try:
            membership.wait_until_joined(deadline)
        except BaseException as error:
            membership.abort()
            if isinstance(error, PeerLost | ConnectionClosed):
                raise ConnectError(str(error)) from None
            raise
        return membership
