"""The table of flows that a host's firewall and NAT remember."""

import os
import socket
import struct
from dataclasses import dataclass

from pyroute2.netlink import NETLINK_NETFILTER, NLM_F_ACK, NLM_F_REQUEST

from mrc.lab._network import Node
from mrc.lab._settings import check_range

_DELETE_FLOWS = 1 << 8 | 2  # NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE


@dataclass(frozen=True)
class Flow:
    """Each end is an (address, port). `seen_as` is the source after translation."""

    protocol: str
    source: tuple[str, int]
    destination: tuple[str, int]
    seen_as: tuple[str, int]


def _flow(row: list[str]) -> Flow:
    def column(name: str) -> list[str]:
        """The value in the first packet, and that expected in a reply."""
        return [word.partition("=")[2] for word in row if word.startswith(f"{name}=")]

    def end(address: str, port: str, side: int) -> tuple[str, int]:
        family = socket.AF_INET6 if row[0] == "ipv6" else socket.AF_INET
        short = socket.inet_ntop(family, socket.inet_pton(family, column(address)[side]))
        return short, int(column(port)[side])

    return Flow(row[2], end("src", "sport", 0), end("dst", "dport", 0), end("dst", "dport", 1))


class Conntrack:
    """A host tracks flows only while it has a firewall or a NAT."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def flows(self) -> list[Flow]:
        """The TCP and UDP flows that it knows."""
        return [_flow(row) for row in self._node.read_table("nf_conntrack") if row[2] in ("tcp", "udp")]

    def flush(self) -> None:
        """Forget every flow, as a restart would."""
        with self._node.namespace.enter():
            netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER)
        with netlink:
            netlink.send(struct.pack("IHHII4x", 20, _DELETE_FLOWS, NLM_F_REQUEST | NLM_F_ACK, 0, 0))
            if number := -struct.unpack_from("i", netlink.recv(4096), 16)[0]:
                raise OSError(number, os.strerror(number))

    def set_udp_timeout(self, seconds: int) -> None:
        """Forget a UDP flow that has been idle for so long. Linux's own times are 30 and 120 seconds."""
        check_range("seconds", seconds, 1, 86400)
        self._node.configure({f"netfilter/nf_conntrack_udp_timeout{end}": seconds for end in ("", "_stream")})
