"""Turns segmentation offloads off through the ethtool ioctl."""

import array
import fcntl
import socket
import struct

_SIOCETHTOOL, _GSTRINGS, _GSSET_INFO, _SFEATURES = 0x8946, 0x1B, 0x37, 0x3B
_FEATURE_NAMES, _NAME_SIZE = 4, 32


def _ethtool(control: socket.socket, interface: str, command: bytes) -> bytes:
    buffer = array.array("B", command)
    fcntl.ioctl(control, _SIOCETHTOOL, struct.pack("16sP16x", interface.encode(), buffer.buffer_info()[0]))
    return buffer.tobytes()


def disable_segmentation(interface: str) -> None:
    """`ethtool -K INTERFACE tso off tx-udp-segmentation off`, in the calling thread's namespace."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        sizes = _ethtool(control, interface, struct.pack("IIQI", _GSSET_INFO, 0, 1 << _FEATURE_NAMES, 0))
        count = struct.unpack_from("I", sizes, 16)[0]
        query = struct.pack("III", _GSTRINGS, _FEATURE_NAMES, count) + bytes(count * _NAME_SIZE)
        names = struct.iter_unpack(f"{_NAME_SIZE}s", _ethtool(control, interface, query)[12:])
        chosen = sum(
            1 << bit
            for bit, (name,) in enumerate(names)
            if name.startswith((b"tx-tcp", b"tx-udp-segmentation"))
        )
        blocks = [struct.pack("II", chosen >> first & 0xFFFFFFFF, 0) for first in range(0, count, 32)]
        _ethtool(control, interface, struct.pack("II", _SFEATURES, len(blocks)) + b"".join(blocks))
