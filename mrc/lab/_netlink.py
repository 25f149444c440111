"""Route netlink for one namespace, in pyroute2's message types.

The socket is our own: `IPRoute` opens one per calling thread, in whatever namespace that thread is in,
and cannot be called from a running event loop.
"""

import os
import socket
import struct
import threading
from typing import Any

from pyroute2.netlink import NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, NLMSG_ERROR, rtnl
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg
from pyroute2.netlink.rtnl.ifinfmsg import IFF_RUNNING, IFF_UP, ifinfmsg
from pyroute2.netlink.rtnl.ndmsg import NUD_NOARP, NUD_PERMANENT, ndmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from mrc.lab._namespace import LabError

CREATE_OR_REPLACE: int = NLM_F_CREATE | NLM_F_REPLACE
_HEADER = struct.Struct("IHHII")
_SOL_NETLINK, _CAP_ACK, _EXT_ACK = 270, 10, 11
_NTF_MASTER, _RTNH_F_ONLINK, _RTPROT_STATIC = 4, 4, 4
_RTN_UNICAST, _RTN_BLACKHOLE, _MAIN_TABLE = 1, 6, 254


def attribute(kind: int, *parts: bytes) -> bytes:
    """One raw attribute, for what pyroute2 has no type for."""
    value = b"".join(parts)
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def find_attribute(data: bytes, *path: int) -> bytes:
    """The value at `path` among nested raw attributes; empty if there is none."""
    while path and len(data) >= 4:
        length, kind = struct.unpack_from("HH", data)
        if kind & 0x3FFF == path[0]:
            data, path = data[4:length], path[1:]
        else:
            data = data[(length + 3) & ~3 :]
    return b"" if path else data


def _nested(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {"attrs": [[prefix + name.upper(), value] for name, value in values.items()]}


def link_attributes(**values: Any) -> dict[str, Any]:
    return _nested("IFLA_", values)


def _family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Netlink:
    """Acts on the namespace in which it was made, from any thread."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self._socket.setsockopt(_SOL_NETLINK, _CAP_ACK, 1)
        self._socket.setsockopt(_SOL_NETLINK, _EXT_ACK, 1)
        self._lock = threading.Lock()
        self._sequence = 0

    def close(self) -> None:
        self._socket.close()

    def request(self, kind: int, body: bytes, flags: int = 0) -> bytes:
        """Send one message and return the body of its reply, if it has one."""
        with self._lock:
            if self._socket.fileno() < 0:
                raise LabError("the lab is closed")
            self._sequence += 1
            flags |= NLM_F_REQUEST | NLM_F_ACK
            self._socket.send(_HEADER.pack(_HEADER.size + len(body), kind, flags, self._sequence, 0) + body)
            reply = b""
            while True:
                data = self._socket.recv(65536)
                length, reply_kind, _, sequence, _ = _HEADER.unpack_from(data)
                if sequence != self._sequence:  # Left by a request that Ctrl-C cut short.
                    continue
                if reply_kind == NLMSG_ERROR:
                    break
                reply = data[_HEADER.size : length]
        if number := -struct.unpack_from("i", data, _HEADER.size)[0]:
            detail = find_attribute(data[2 * _HEADER.size + 4 :], 1).rstrip(b"\0").decode()
            raise OSError(number, detail or os.strerror(number))
        return reply

    def _send(self, kind: int, message: Any, mode: int = CREATE_OR_REPLACE, /, **fields: Any) -> bytes:
        for name, value in fields.items():
            message[name] = value
        message.encode()
        return self.request(kind, bytes(message.data[_HEADER.size :]), mode)

    def add_link(self, index: int, kind: str, data: dict[str, Any], **attributes: Any) -> None:
        info = link_attributes(info_kind=kind, info_data=data)
        fields = link_attributes(**attributes, linkinfo=info)
        self._send(rtnl.RTM_NEWLINK, ifinfmsg(), NLM_F_CREATE, index=index, **fields)

    def set_link(self, index: int, *, up: bool | None = None, **attributes: Any) -> None:
        state = {} if up is None else {"change": IFF_UP, "flags": IFF_UP if up else 0}
        self._send(rtnl.RTM_SETLINK, ifinfmsg(), 0, index=index, **state, **link_attributes(**attributes))

    def is_running(self, index: int) -> bool:
        reply = self._send(rtnl.RTM_GETLINK, ifinfmsg(), 0, index=index)
        return bool(struct.unpack_from("I", reply, 8)[0] & IFF_RUNNING)

    def add_address(self, index: int, address: str, prefix: int) -> None:
        fields = _nested("IFA_", {"local": address, "address": address})
        fields.update(family=_family(address), prefixlen=prefix, index=index, flags=IFA_F_NODAD)
        self._send(rtnl.RTM_NEWADDR, ifaddrmsg(), **fields)

    def add_neighbour(self, index: int, address: str, mac: str) -> None:
        fields = _nested("NDA_", {"dst": address, "lladdr": mac})
        fields.update(family=_family(address), ifindex=index, state=NUD_PERMANENT)
        self._send(rtnl.RTM_NEWNEIGH, ndmsg(), **fields)

    def add_bridge_entry(self, index: int, mac: str) -> None:
        fields = _nested("NDA_", {"lladdr": mac})
        fields.update(family=socket.AF_BRIDGE, ifindex=index, state=NUD_NOARP, flags=_NTF_MASTER)
        self._send(rtnl.RTM_NEWNEIGH, ndmsg(), **fields)

    def add_route(self, network: str, hops: list[tuple[int, str]]) -> None:
        """Route over (interface index, gateway) hops: several make ECMP, none discards in silence."""
        address, prefix = network.split("/")
        attributes: dict[str, Any] = {"dst": address}
        if hops:
            attributes["multipath"] = [
                {"oif": index, "flags": _RTNH_F_ONLINK, "attrs": [["RTA_GATEWAY", gateway]]}
                for index, gateway in hops
            ]
        fields = _nested("RTA_", attributes)
        fields.update(family=_family(address), dst_len=int(prefix), table=_MAIN_TABLE, proto=_RTPROT_STATIC)
        self._send(rtnl.RTM_NEWROUTE, rtmsg(), type=_RTN_UNICAST if hops else _RTN_BLACKHOLE, **fields)
