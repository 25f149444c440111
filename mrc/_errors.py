"""The exceptions that the library raises."""


class Error(Exception):
    """The base of every error that mrc defines."""


class ConnectError(Error, ConnectionError):
    """No connection could be made."""


class PeerLost(Error, ConnectionError):
    """The peer died, restarted or stayed silent for `peer_timeout`."""


class ConnectionClosed(Error, ConnectionError):
    """One end closed the connection, or if this is a `ConnectionAborted`, broke it off."""

    by_peer = False  # whether it was the other end


class ConnectionAborted(ConnectionClosed):
    """The connection ended out of order, so that what has arrived may not be all that was sent."""


class RemoteAccessError(Error):
    """The peer has no such region, or the region does not allow the access."""


class BufferTooSmall(Error, ValueError):
    """The next message does not fit `into`. It is still there, and is `nbytes` long."""

    def __init__(self, message: str, nbytes: int = 0, tag: int = 0) -> None:
        super().__init__(message)
        self.nbytes = nbytes
        self.tag = tag


def raise_or_note(error: Exception, in_flight: BaseException | None) -> None:
    """For leaving a `with` block, where the exception that is already on its way must not be replaced."""
    if in_flight is None:
        raise error
    in_flight.add_note(f"mrc {error}")
