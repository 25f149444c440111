"""Turns the reason that a connection ended into an exception that names the peer and the cause."""

from mrc._address import format_address
from mrc._errors import ConnectError, ConnectionClosed, Error, PeerLost, RemoteAccessError
from mrc._native import CData, lib, read_address

_REFUSALS = {
    lib.MRC_END_NO_ANSWER: "no answer; check that it listens there, and that UDP passes both ways",
    lib.MRC_END_UNREACHABLE: "nothing listens on that UDP port",
    lib.MRC_END_NOT_LISTENING: "the endpoint there does not accept connections",
    lib.MRC_END_WRONG_ENDPOINT: "another endpoint answers there; the one that gave out this address has "
    "closed or restarted, or cannot be reached",
    lib.MRC_END_NO_PLANE: "it answered, but no pair of addresses carries data; check `interfaces`, "
    "or run `mrc doctor`",
    lib.MRC_END_WRONG_SECRET: "the two ends have different secrets",
    lib.MRC_END_SECRET_MISMATCH: "only one of the two ends has a secret",
    lib.MRC_END_TRANSLATED: "address translation (NAT) rewrites packets on the way, which MRC's checksum "
    "does not allow; use host networking or routed addresses",
    lib.MRC_END_FULL: "it has too many connections, or too many waiting to be accepted",
    lib.MRC_END_VERSION: "it speaks another version of the protocol",
    lib.MRC_END_MEMORY: "out of memory",
    lib.MRC_END_RESET: "it dropped the connection during the handshake",
    lib.MRC_END_CLOSED: "one of the two endpoints was closed",
}


def connect_error(info: CData, tried: str, elapsed: float) -> ConnectError:
    cause = _REFUSALS.get(info.ending, f"it refused, with reason {info.ending}")
    return ConnectError(f"cannot connect to {tried} after {elapsed:.1f} s: {cause}")


def ending_error(info: CData, peer: str, action: str, peer_timeout: float, abandoned: int = 0) -> Error:
    kind, cause = _cause(info, peer_timeout)
    others = f" (also abandoned: {_transfers(abandoned)})" if abandoned else ""
    return kind(f"{action} {peer} failed: {cause}{others}")


def loss_error(losses: CData, peer_timeout: float) -> Error | None:
    """For the work that endings have abandoned, if there is any."""
    if not losses.operations:
        return None
    info = losses.first
    kind, cause = _cause(info, peer_timeout)
    if info.ending == lib.MRC_END_CLOSED and not info.ended_by_peer:
        cause = (
            f"this end closed the connection, after {peer_timeout:g} s without progress; "
            "a large message moves only once the peer receives it"
        )
    peer = format_address(read_address(info.route.remote), info.peer_port)
    others = f" and {losses.connections - 1} more connections" if losses.connections > 1 else ""
    return kind(f"abandoned {_transfers(losses.operations)} with {peer}{others}: {cause}")


def _transfers(count: int) -> str:
    return f"{count} unfinished transfer{'' if count == 1 else 's'}"


def _cause(info: CData, peer_timeout: float) -> tuple[type[Error], str]:
    who = "the peer" if info.ended_by_peer else "this end"
    causes: dict[int, tuple[type[Error], str]] = {
        lib.MRC_OPEN: (ConnectionClosed, "the connection is closing"),
        lib.MRC_END_CLOSED: (ConnectionClosed, f"{who} closed the connection"),
        lib.MRC_END_ABORTED: (ConnectionClosed, f"{who} aborted the connection"),
        lib.MRC_END_MEMORY: (ConnectionClosed, f"{who} ran out of memory"),
        lib.MRC_END_FULL: (ConnectionClosed, f"its dialler had dropped it, and {who} needed the room"),
        lib.MRC_END_PROTOCOL: (ConnectionClosed, f"{who} ended the connection over a protocol error"),
        lib.MRC_END_SILENT: (PeerLost, f"the peer has been silent on every plane for {peer_timeout:g} s"),
        lib.MRC_END_UNREACHABLE: (PeerLost, "the peer's port is closed, so its process has gone"),
        lib.MRC_END_RESET: (PeerLost, "the peer no longer knows this connection: it restarted or gave it up"),
        lib.MRC_END_NO_PLANE: (PeerLost, "no pair of addresses carries data in both directions"),
        lib.MRC_END_STALLED: (
            PeerLost,
            "the peer answers, but no data gets through; has a path's MTU shrunk?",
        ),
        lib.MRC_END_ACCESS: (
            (
                RemoteAccessError,
                "the peer refused a write to a closed or unknown region, and ended the connection",
            )
            if info.ended_by_peer
            else (
                ConnectionClosed,
                "the peer wrote to a closed or unknown region, which ended the connection",
            )
        ),
    }
    return causes.get(info.ending, (ConnectionClosed, f"{who} ended it, with reason {info.ending}"))
