"""Traffic control: shapers, and filters in classic BPF, which needs no compiler and no real root."""

import struct
from collections.abc import Sequence
from typing import Any

from pyroute2.netlink import NLM_F_ECHO, rtnl
from pyroute2.netlink.rtnl.tcmsg import tcmsg
from pyroute2.netlink.rtnl.tcmsg.act_mirred import MIRRED_EACTIONS
from pyroute2.netlink.rtnl.tcmsg.common import tc_actions

from mrc.lab._messages import BpfFilter, Shaper
from mrc.lab._netlink import CREATE_OR_REPLACE, Netlink, nested

INGRESS, EGRESS = 0xFFFFFFF2, 0xFFFFFFF3
BURST = 128 * 1024
_SHAPER = 0x10000
_ALL_PROTOCOLS = 0x0300  # ETH_P_ALL in network order.
_TC_LINKLAYER_ETHERNET = 1

# Classic BPF. A test is a list of instructions that jump to REJECT or fall through.
Instruction = tuple[int, int, int, int]
_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE, _LOAD_LENGTH = 0x20, 0x28, 0x30, 0x80
_IF_EQUAL, _IF_ABOVE, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x15, 0x25, 0x35, 0x45, 0x06
_MARK, _RANDOM = 0xFFFFF000 + 20, 0xFFFFF000 + 56
_REJECT = -1

UNICAST: list[Instruction] = [(_LOAD_BYTE, 0, 0, 0), (_IF_ANY_BIT, _REJECT, 0, 1)]
UDP_WITH_PAYLOAD: list[Instruction] = [
    (_LOAD_HALF, 0, 0, 12),
    (_IF_EQUAL, 0, 4, 0x0800),
    (_LOAD_BYTE, 0, 0, 14 + 9),
    (_IF_EQUAL, 0, _REJECT, 17),
    (_LOAD_LENGTH, 0, 0, 0),
    (_IF_ABOVE, 5, _REJECT, 14 + 20 + 8),
    (_IF_EQUAL, 0, _REJECT, 0x86DD),
    (_LOAD_BYTE, 0, 0, 14 + 6),
    (_IF_EQUAL, 0, _REJECT, 17),
    (_LOAD_LENGTH, 0, 0, 0),
    (_IF_ABOVE, 0, _REJECT, 14 + 40 + 8),
]


def by_chance(share: float) -> list[Instruction]:
    if share >= 1:
        return []
    return [(_LOAD_WORD, 0, 0, _RANDOM), (_IF_AT_LEAST, _REJECT, 0, int(share * 2**32))]


def longer_than(mtu: int) -> list[Instruction]:
    return [(_LOAD_LENGTH, 0, 0, 0), (_IF_ABOVE, 0, _REJECT, 14 + mtu)]


def marked_below(mark: int) -> list[Instruction]:
    return [(_LOAD_WORD, 0, 0, _MARK), (_IF_AT_LEAST, _REJECT, 0, mark)]


def _assemble(test: Sequence[Instruction]) -> bytes:
    program = [*test, (_RETURN, 0, 0, 0xFFFFFFFF), (_RETURN, 0, 0, 0)]
    code = b""
    for position, (operation, *jumps, value) in enumerate(program):
        distances = (len(test) - position if jump == _REJECT else jump for jump in jumps)
        code += struct.pack("HBBI", operation, *distances, value)
    return code


def _add_qdisc(
    netlink: Netlink, message: Any, index: int, handle: int, parent: int, **attributes: Any
) -> None:
    netlink.request(
        rtnl.RTM_NEWQDISC, message, index=index, handle=handle, parent=parent, **nested("TCA_", **attributes)
    )


def add_shaper(netlink: Netlink, index: int, rate: int, limit: int) -> None:
    """`tbf rate RATE burst 128k limit LIMIT`."""
    per_second = rate // 8
    parameters = {"linklayer": _TC_LINKLAYER_ETHERNET, "rate": min(per_second, 2**32 - 1), "limit": limit}
    options = nested("TCA_TBF_", parms=parameters, rate64=per_second, burst=BURST)
    _add_qdisc(netlink, Shaper(), index, _SHAPER, rtnl.TC_H_ROOT, kind="tbf", options=options)


def add_priority_bands(netlink: Netlink, index: int) -> None:
    """Make the shaper serve packets in order of their priority."""
    _add_qdisc(netlink, tcmsg(), index, 2 * _SHAPER, _SHAPER + 1, kind="pfifo_fast")


def shaper_drops(netlink: Netlink, index: int) -> int:
    # The kernel answers this query only as a notification.
    reply = netlink.request(rtnl.RTM_GETQDISC, tcmsg(), NLM_F_ECHO, index=index, parent=rtnl.TC_H_ROOT)
    return int(reply.get_attr("TCA_STATS")["drop"])


def add_hooks(netlink: Netlink, index: int) -> None:
    _add_qdisc(netlink, tcmsg(), index, 0xFFFF0000, rtnl.TC_H_CLSACT, kind="clsact")


def divert(
    test: Sequence[Instruction], index: int, side: int = EGRESS, *, copy: bool = False
) -> dict[str, Any]:
    """Filter options that move, or copy, the packets passing `test` to one side of another interface."""
    parameters = {
        "action": tc_actions["unspec" if copy else "stolen"],  # The former goes on to the next filter.
        "eaction": MIRRED_EACTIONS[
            "egress" if side == EGRESS else "ingress", "mirror" if copy else "redirect"
        ],
        "ifindex": index,
    }
    action = nested("TCA_ACT_", kind="mirred", options=nested("TCA_MIRRED_", parms=parameters))
    code = _assemble(test)
    return nested("TCA_BPF_", ops_len=len(code) // 8, ops=code, act=nested("TCA_ACT_", prio_1=action))


class Filter:
    """A filter on one side of an interface. Lower priorities run first."""

    def __init__(
        self, netlink: Netlink, index: int, side: int, priority: int, options: dict[str, Any]
    ) -> None:
        self._netlink = netlink
        self._place = {"index": index, "parent": side, "info": priority << 16 | _ALL_PROTOCOLS}
        self._request(rtnl.RTM_NEWTFILTER, 1, CREATE_OR_REPLACE, options=options)

    def _request(self, kind: int, handle: int, flags: int = 0, **attributes: Any) -> Any:
        fields = nested("TCA_", kind="bpf", **attributes)
        return self._netlink.request(kind, BpfFilter(), flags, handle=handle, **self._place, **fields)

    def packets(self) -> int:
        """How many packets it has diverted."""
        reply = self._request(rtnl.RTM_GETTFILTER, 1)
        action = reply.get_nested("TCA_OPTIONS", "TCA_BPF_ACT", "TCA_ACT_PRIO_1")
        return int(action.get_nested("TCA_ACT_STATS", "TCA_STATS_BASIC")["packets"])

    def remove(self) -> None:
        self._request(rtnl.RTM_DELTFILTER, 0)
