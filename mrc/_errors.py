"""The exceptions that the library raises."""


class Error(Exception):
    """The base of every error that mrc defines."""


class ConnectError(Error, ConnectionError):
    """No connection could be made."""


class PeerLost(Error, ConnectionError):
    """The peer died, restarted or stayed silent for `peer_timeout`."""


class ConnectionClosed(Error, ConnectionError):
    """One end closed or aborted the connection."""


class RemoteAccessError(Error):
    """The peer has no such region, or the region does not allow the access."""
