"""Ranks find each other through rank 0, on the UDP port with the number of MASTER_PORT.

That takes an endpoint of its own, which is closed afterwards. MASTER_ADDR is often on a management network
that the group is told not to use, and the port is then free for the job's next group.
On the wire an address record is the field `card`, and the list of them `cards`.
"""

import contextlib
import errno
import re
import secrets
import socket
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from mrc import Connection, Endpoint
from mrc._collectives import records, tags
from mrc._collectives.acceptor import Acceptor
from mrc._collectives.best_effort import close_quietly, send_quietly
from mrc._collectives.launch import Launch, confining_loopback, dialled_host
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._collectives.timers import Deadline
from mrc._collectives.tunnel import Tunnel, host_of
from mrc._errors import ConnectError, ConnectionClosed, PeerLost
from mrc._transport import endpoint_options
from mrc._util.text import printable

_PATHS = 16
_BIND_SECONDS = 10.0  # how long rank 0 waits for its port
_REPLY_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.5
_ACCESS = ("secret", "public", "encrypt")  # the job's options that hold for the rendezvous too
_REFUSAL = re.compile(r"\b(secrets?|keys?|encrypt\w*|version)\b")


class AddressTable(NamedTuple):
    group: str
    address_records: list[bytes]
    tunnel: Tunnel | None = None


@contextlib.contextmanager
def reserve_port(port: int) -> Iterator[None]:
    """Keeps the kernel from giving rank 0's port to an endpoint that opens before rank 0 listens.

    Launchers often choose it from the ephemeral range, where every endpoint takes a hundred ports or more.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as placeholder:
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # several ranks may be here at once
        with contextlib.suppress(OSError):  # then rank 0 has it
            placeholder.bind(("", port))
        yield


def exchange_addresses(
    launch: Launch, shared: SharedEndpoint, given: dict[str, Any], deadline: Deadline
) -> AddressTable:
    """Gives rank 0 this rank's address record, and gets every rank's."""
    if launch.size == 1:
        return AddressTable("", [shared.address_record()])
    options = endpoint_options(**{name: given.get(name) for name in _ACCESS})
    options |= {"interfaces": confining_loopback(launch.host, launch.size), "paths": _PATHS, "profile": None}
    options["environment"] = False  # MASTER_ADDR need not be on one of MRC_INTERFACES
    if launch.rank == 0:
        endpoint = _listen(launch.port, options, Deadline(deadline.left(_BIND_SECONDS)))
    else:
        with reserve_port(launch.port):
            endpoint = Endpoint(**options)
    with endpoint:  # which does not linger after Ctrl-C
        try:
            table = (_request if launch.rank else _serve)(endpoint, launch, shared, deadline)
        except Exception:
            close_quietly(endpoint)
            raise
        close_quietly(endpoint)
    return table


def _listen(port: int, options: dict[str, Any], deadline: Deadline) -> Endpoint:
    while True:
        try:
            return Endpoint(port, **options)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            if deadline.passed():
                raise ConnectError(
                    f"UDP port {port}, from MASTER_PORT, is in use on rank 0's host"
                ) from error
        time.sleep(0.01)


def _serve(endpoint: Endpoint, launch: Launch, shared: SharedEndpoint, deadline: Deadline) -> AddressTable:
    try:
        tunnel = shared.tunnel_to(launch.host)
    except ConnectError:
        tunnel = None  # only the others need to know this host by that name, and they keep to their tunnels
    clients: list[Connection] = []
    try:
        address_records = _gather(endpoint, launch, shared.address_record(tunnel), clients, deadline)
    except ConnectError as error:
        send_quietly(clients, records.encode(refusal=str(error)), tags.HELLO, _REPLY_SECONDS)
        raise
    group = secrets.token_hex(8)
    reply = records.encode(group=group, cards=[each.decode() for each in address_records])
    send_quietly(clients, reply, tags.HELLO, _REPLY_SECONDS)
    return AddressTable(group, address_records, tunnel)


def _gather(
    endpoint: Endpoint, launch: Launch, own: bytes, clients: list[Connection], deadline: Deadline
) -> list[bytes]:
    acceptor, address_records = Acceptor(endpoint), {0: own}
    while missing := [rank for rank in range(launch.size) if rank not in address_records]:
        if deadline.passed():
            raise ConnectError(
                f"{records.name_ranks(missing)} of {launch.size} did not reach rank 0 "
                f"on UDP port {launch.port} within {deadline.timeout:g} s{_hints(endpoint, launch)}"
            )
        accepted = acceptor.poll(rank=int, size=int, card=str)
        clients += [connection for connection, _ in accepted]
        for connection, hello in accepted:
            rank, size = hello["rank"], hello["size"]
            if size != launch.size:
                raise ConnectError(
                    f"WORLD_SIZE is {launch.size} on rank 0 but {size} on rank {rank} ({connection.peer})"
                )
            if rank in address_records or not 0 < rank < size:
                raise ConnectError(f"RANK={rank} is claimed by {connection.peer}, but is not free")
            address_records[rank] = hello["card"].encode()
    return [address_records[rank] for rank in range(launch.size)]


def _hints(endpoint: Endpoint, launch: Launch) -> str:
    text = ""
    if refused := endpoint.stats().refused_connections:
        text += (
            f"; it refused {refused} attempts to connect, so their key may differ: compare `mrc key`, "
            "MRC_SECRET and MRC_ENCRYPT on each host"
        )
    if confining_loopback(launch.host, launch.size):
        text += f"; with MASTER_ADDR={launch.host} it listens only on loopback"
    return text


def _dial(endpoint: Endpoint, launch: Launch, deadline: Deadline) -> Connection:
    """Rank 0 may start last, and its name may exist only from then on. Its refusal is final."""
    host, pause = dialled_host(launch.host), 0.01
    while True:
        try:
            return endpoint.connect((host, launch.port), timeout=max(deadline.left(), 0.1))
        except ConnectError as error:
            time.sleep(deadline.left(pause))
            if deadline.passed() or _REFUSAL.search(str(error).partition(host)[2].replace(host, "")):
                raise
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _request(endpoint: Endpoint, launch: Launch, shared: SharedEndpoint, deadline: Deadline) -> AddressTable:
    while True:
        try:
            connection = _dial(endpoint, launch, deadline)
            tunnel = shared.tunnel_to(host_of(connection.peer))
            own = shared.address_record(tunnel).decode()
            connection.send(records.encode(rank=launch.rank, size=launch.size, card=own), tag=tags.HELLO)
            reply = connection.recv(tag=tags.HELLO).wait(deadline.left())
            break
        except ConnectError as error:
            raise ConnectError(f"rank {launch.rank} cannot reach rank 0: {error}") from error
        except TimeoutError:
            raise ConnectError(
                f"rank {launch.rank} reached rank 0, but not all {launch.size} ranks did "
                f"within {deadline.timeout:g} s"
            ) from None
        except (ConnectionClosed, PeerLost):
            time.sleep(0.01)  # that was the end of an earlier rendezvous, or rank 0 is restarting
    if refusal := records.decode(reply).get("refusal"):
        raise ConnectError(printable(str(refusal), records.MAX_TEXT))
    table = records.decode(reply, group=str, cards=list[str])
    if len(table["cards"]) != launch.size:
        raise ConnectError(f"rank 0 listed {len(table['cards'])} ranks, not {launch.size}")
    return AddressTable(table["group"], [each.encode() for each in table["cards"]], tunnel)
