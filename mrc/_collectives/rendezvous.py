"""Ranks find each other through rank 0, on the UDP port with the number of MASTER_PORT.

That takes an endpoint of its own, which is closed afterwards. MASTER_ADDR is often on a management network
that the group is told not to use, and the port is then free for the job's next group.
A `card` is a rank's address record.
"""

import contextlib
import errno
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from mrc import Connection, Endpoint
from mrc._collectives import records, tags
from mrc._collectives.best_effort import close_quietly, send_quietly
from mrc._collectives.contact import Contact
from mrc._collectives.context import Context
from mrc._collectives.launch import Launch, confining_loopback, dialled_host
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._collectives.timers import Deadline
from mrc._collectives.tunnel import Tunnel, host_of
from mrc._errors import ConnectError, ConnectionClosed, Error, PeerLost
from mrc._transport import endpoint_options
from mrc._util.text import printable

_PATHS = 16
_BIND_SECONDS = 10.0  # how long rank 0 waits for its port
REPLY_SECONDS = 10.0
_POLL_SECONDS = 0.05
_MAX_ROSTER = 8 << 20
_ACCESS = ("secret", "public", "encrypt")  # the job's options that hold for the rendezvous too


class Roster(NamedTuple):
    """A group's members, as one of them knows it. The groups that are made from it keep its `job`."""

    job: str
    group: str
    cards: list[str]
    own: str
    tunnel: Tunnel | None = None

    @property
    def rank(self) -> int:
        return self.cards.index(self.own)


def write_roster(roster: Roster) -> bytes:
    """Compressed, since every rank gets every rank's card."""
    return zlib.compress(records.encode(job=roster.job, group=roster.group, cards=roster.cards))


def write_refusal(cause: str) -> bytes:
    return zlib.compress(records.encode(refusal=cause))


def read_roster(reply: bytes | bytearray, own: str, tunnel: Tunnel | None) -> Roster:
    try:
        record = zlib.decompressobj().decompress(reply, _MAX_ROSTER)
    except zlib.error:
        raise Error("a peer sent a bad group record; do all ranks run one release of mrc?") from None
    if refusal := records.decode(record).get("refusal"):
        raise ConnectError(printable(str(refusal), records.MAX_TEXT))
    fields = records.decode(record, job=str, group=str, cards=list[str])
    if not all(card.isascii() for card in fields["cards"]):
        raise Error("a peer sent a bad group record: its cards are not JSON in ASCII")
    if own not in fields["cards"]:
        raise ConnectError("the others have made a group without this rank")
    return Roster(fields["job"], fields["group"], fields["cards"], own, tunnel)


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
) -> Roster:
    """Gives rank 0 this rank's address record, and gets every rank's."""
    if launch.size == 1:
        own = shared.address_record().decode()
        return Roster(name := secrets.token_hex(8), name, [own], own)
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


def _serve(endpoint: Endpoint, launch: Launch, shared: SharedEndpoint, deadline: Deadline) -> Roster:
    try:
        tunnel = shared.tunnel_to(launch.host)
    except ConnectError:
        tunnel = None  # only the others need to know this host by that name, and they keep to their tunnels
    clients: list[Connection] = []
    try:
        with contextlib.closing(Context(endpoint)) as context:
            greetings = _gather(context, launch, clients, deadline)
    except ConnectError as error:
        send_quietly(clients, write_refusal(str(error)), tags.GREETING, REPLY_SECONDS)
        raise
    own = shared.address_record(tunnel, [each["met_at"] for each in greetings]).decode()
    roster = Roster(
        name := secrets.token_hex(8), name, [own, *(each["card"] for each in greetings)], own, tunnel
    )
    send_quietly(clients, write_roster(roster), tags.GREETING, REPLY_SECONDS)
    return roster


def _gather(
    context: Context, launch: Launch, clients: list[Connection], deadline: Deadline
) -> list[dict[str, Any]]:
    """A rank that has given up, or restarted, may come again."""
    guests: dict[int, Contact] = {}
    while missing := [rank for rank in range(1, launch.size) if rank not in guests] or _departed(guests):
        if deadline.passed():
            raise ConnectError(
                f"{records.name_ranks(missing)} of {launch.size} did not reach rank 0 "
                f"on UDP port {launch.port} within {deadline.timeout:g} s{_hints(context.endpoint, launch)}"
            )
        if guest := context.accept(_POLL_SECONDS, rank=int, size=int, card=str, met_at=str):
            clients.append(guest.connection)
            rank, size, peer = guest.greeting["rank"], guest.greeting["size"], guest.connection.peer
            if size != launch.size:
                raise ConnectError(
                    f"WORLD_SIZE is {launch.size} on rank 0 but {size} on rank {rank} ({peer})"
                )
            if not 0 < rank < size:
                raise ConnectError(f"RANK={rank} is claimed by {peer}, but is not free")
            if rank in guests and not guests[rank].has_ended():
                raise ConnectError(
                    f"RANK={rank} is claimed by both {guests[rank].connection.peer} and {peer}"
                )
            guests[rank] = guest
    return [guests[rank].greeting for rank in range(1, launch.size)]


def _departed(guests: dict[int, Contact]) -> list[int]:
    return sorted(rank for rank, guest in guests.items() if guest.has_ended())


def _hints(endpoint: Endpoint, launch: Launch) -> str:
    text = ""
    if refused := endpoint.stats().refused_connections:
        text += (
            f"; it refused {refused} attempts to connect, so their key may differ: compare `mrc key`, "
            "MRC_SECRET and MRC_ENCRYPT on each host"
        )
    if confining_loopback(launch.host, launch.size):
        text += f"; with MASTER_ADDR={launch.host} it listens only on loopback"
    elif _is_elsewhere(launch.host):
        text += f"; MASTER_ADDR={launch.host} is no address of rank 0's host"
    return text


def _is_elsewhere(host: str) -> bool:
    """Only a hint, since NAT may lead from there to here. A name is not looked up: the time is over."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except OSError as error:
        return error.errno == errno.EADDRNOTAVAIL
    return False


def _request(endpoint: Endpoint, launch: Launch, shared: SharedEndpoint, deadline: Deadline) -> Roster:
    """Rank 0 may start last, and its name may exist only from then on."""
    master = dialled_host(launch.host), launch.port
    while True:
        try:
            connection = endpoint.connect(master, max(deadline.left(), 0.1), retry=True)
            tunnel = shared.tunnel_to(met_at := host_of(connection.peer))
            own = shared.address_record(tunnel).decode()
            connection.send(
                records.encode(rank=launch.rank, size=launch.size, card=own, met_at=met_at), tag=tags.GREETING
            )
            reply = connection.recv(tag=tags.GREETING).wait(deadline.left())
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
    roster = read_roster(reply, own, tunnel)
    if (roster.rank, len(roster.cards)) != (launch.rank, launch.size):
        raise ConnectError(
            f"rank 0 listed rank {launch.rank} of {launch.size} as {roster.rank} of {len(roster.cards)}"
        )
    return roster
