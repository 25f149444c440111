"""Route netlink for one namespace, in pyroute2's message types.

The socket is our own: `IPRoute` opens one per calling thread, in whatever namespace that thread is in,
and cannot be called from a running event loop.
"""

import os
import socket
import threading
from typing import Any

from pyroute2.netlink import (
    NETLINK_EXT_ACK,
    NLM_F_ACK,
    NLM_F_CREATE,
    NLM_F_REPLACE,
    NLM_F_REQUEST,
    NLMSG_ERROR,
    SOL_NETLINK,
    nlmsg,
    rtnl,
)
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg
from pyroute2.netlink.rtnl.ifinfmsg import IFF_RUNNING, IFF_UP, ifinfmsg
from pyroute2.netlink.rtnl.ndmsg import NTF_MASTER, NUD_NOARP, NUD_PERMANENT, ndmsg
from pyroute2.netlink.rtnl.rtmsg import LWTUNNEL_ENCAP_SEG6_LOCAL, RTNH_F_ONLINK, rtmsg

from mrc.lab._messages import Acknowledgement, LinkFlags, ShiftRoute
from mrc.lab._namespace import LabError

CREATE_OR_REPLACE: int = NLM_F_CREATE | NLM_F_REPLACE
_NETLINK_CAP_ACK = 10
_MAIN_TABLE = 254
_SEG6_END, _NEXT_CSID = 1, 1 << 4


def nested(prefix: str, **values: Any) -> dict[str, Any]:
    """Attributes as pyroute2 takes them."""
    return {"attrs": [[prefix + name.upper(), value] for name, value in values.items()]}


def link_attributes(**values: Any) -> dict[str, Any]:
    return nested("IFLA_", **values)


def _family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _decoded(kind: type, data: bytes) -> Any:
    message = kind(data)
    message.decode()
    return message


class Netlink:
    """Acts on the namespace in which it was made, from any thread."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self._socket.setsockopt(SOL_NETLINK, _NETLINK_CAP_ACK, 1)
        self._socket.setsockopt(SOL_NETLINK, NETLINK_EXT_ACK, 1)
        self._lock = threading.Lock()
        self._sequence = 0

    def close(self) -> None:
        self._socket.close()

    def request(self, kind: int, message: Any, flags: int = CREATE_OR_REPLACE, /, **fields: Any) -> Any:
        """Send one message with these fields. A reply, if there is one, is of the message's type."""
        message.update(fields)
        with self._lock:
            if self._socket.fileno() < 0:
                raise LabError("the lab is closed")
            self._sequence += 1
            flags |= NLM_F_REQUEST | NLM_F_ACK
            message["header"].update(type=kind, flags=flags, sequence_number=self._sequence)
            message.encode()
            self._socket.send(message.data)
            reply = None
            while True:
                data = self._socket.recv(65536)
                header = _decoded(nlmsg, data)["header"]
                if header["sequence_number"] != self._sequence:  # Left by a request that Ctrl-C cut short.
                    continue
                if header["type"] == NLMSG_ERROR:
                    break
                reply = _decoded(type(message), data)
        outcome = _decoded(Acknowledgement, data)
        if number := -outcome["error"]:
            raise OSError(number, outcome.get_attr("NLMSGERR_ATTR_MSG") or os.strerror(number))
        return reply

    def add_link(self, index: int, kind: str, data: dict[str, Any], **attributes: Any) -> None:
        info = link_attributes(info_kind=kind, info_data=data)
        fields = link_attributes(**attributes, linkinfo=info)
        self.request(rtnl.RTM_NEWLINK, ifinfmsg(), NLM_F_CREATE, index=index, **fields)

    def set_link(self, index: int, *, up: bool | None = None, **attributes: Any) -> None:
        state = {} if up is None else {"change": IFF_UP, "flags": IFF_UP if up else 0}
        self.request(rtnl.RTM_SETLINK, ifinfmsg(), 0, index=index, **state, **link_attributes(**attributes))

    def remove_link(self, index: int) -> None:
        self.request(rtnl.RTM_DELLINK, ifinfmsg(), 0, index=index)

    def is_running(self, index: int) -> bool:
        return bool(self.request(rtnl.RTM_GETLINK, LinkFlags(), 0, index=index)["flags"] & IFF_RUNNING)

    def add_address(self, index: int, address: str, prefix: int) -> None:
        fields = nested("IFA_", local=address, address=address)
        fields.update(family=_family(address), prefixlen=prefix, index=index, flags=IFA_F_NODAD)
        self.request(rtnl.RTM_NEWADDR, ifaddrmsg(), **fields)

    def add_neighbour(self, index: int, address: str, mac: str) -> None:
        fields = nested("NDA_", dst=address, lladdr=mac)
        fields.update(family=_family(address), ifindex=index, state=NUD_PERMANENT)
        self.request(rtnl.RTM_NEWNEIGH, ndmsg(), **fields)

    def add_bridge_entry(self, index: int, mac: str) -> None:
        fields = nested("NDA_", lladdr=mac)
        fields.update(family=socket.AF_BRIDGE, ifindex=index, state=NUD_NOARP, flags=NTF_MASTER)
        self.request(rtnl.RTM_NEWNEIGH, ndmsg(), **fields)

    def add_route(self, network: str, hops: list[tuple[int, str]]) -> None:
        """Route over (interface index, gateway) hops: several make ECMP, none discards in silence."""
        attributes = {}
        if hops:
            attributes["multipath"] = [
                {"oif": index, "flags": RTNH_F_ONLINK, "attrs": [["RTA_GATEWAY", gateway]]}
                for index, gateway in hops
            ]
        self._add_route(rtmsg(), network, "unicast" if hops else "blackhole", **attributes)

    def add_usid_shift(self, network: str, index: int, block_bits: int, usid_bits: int) -> None:
        """`ip route add NETWORK encap seg6local action End flavors next-csid`."""
        flavors = nested(
            "SEG6_LOCAL_FLV_", operation=_NEXT_CSID, lcblock_bits=block_bits, lcnode_fn_bits=usid_bits
        )
        encap = nested("SEG6_LOCAL_", action=_SEG6_END, flavors=flavors)
        self._add_route(
            ShiftRoute(), network, "unicast", oif=index, encap_type=LWTUNNEL_ENCAP_SEG6_LOCAL, encap=encap
        )

    def _add_route(self, message: Any, network: str, kind: str, **attributes: Any) -> None:
        address, prefix = network.split("/")
        fields = nested("RTA_", dst=address, **attributes)
        fields.update(family=_family(address), dst_len=int(prefix), table=_MAIN_TABLE)
        self.request(
            rtnl.RTM_NEWROUTE, message, type=rtnl.rt_type[kind], proto=rtnl.rt_proto["static"], **fields
        )
