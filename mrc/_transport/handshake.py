"""Where a connection was made, which need not be any of its planes."""

from mrc._transport.connection import Connection
from mrc._transport.native import filled, lib, read_address


def near_address(connection: Connection) -> str:
    """This end's."""
    info = filled(lib.mrc_connection_get_info, connection._pointer, "mrc_connection_info")
    return str(read_address(info.route.local))
