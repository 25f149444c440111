"""Traffic control: shapers, and filters in classic BPF, which needs no compiler and no real root."""

import struct
from collections.abc import Sequence

from pyroute2.netlink import rtnl

from mrc.lab._netlink import CREATE_OR_REPLACE, Netlink, attribute, find_attribute

INGRESS, EGRESS = 0xFFFFFFF2, 0xFFFFFFF3
BURST = 128 * 1024
_ROOT, _CLSACT, _SHAPER = 0xFFFFFFFF, 0xFFFFFFF1, 0x10000
_TCMSG = struct.Struct("4xiIII")
_ALL_PROTOCOLS = 0x0300  # ETH_P_ALL in network order.
_KIND, _OPTIONS, _STATS = 1, 2, 3
_CONTINUE, _STOLEN = -1, 4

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


def _add_qdisc(netlink: Netlink, index: int, handle: int, parent: int, kind: bytes, *options: bytes) -> None:
    body = _TCMSG.pack(index, handle, parent, 0) + attribute(_KIND, kind, b"\0")
    netlink.request(
        rtnl.RTM_NEWQDISC, body + (attribute(_OPTIONS, *options) if options else b""), CREATE_OR_REPLACE
    )


def add_shaper(netlink: Netlink, index: int, rate: int, limit: int) -> None:
    """`tbf rate RATE burst 128k limit LIMIT`."""
    ethernet, per_second = 1, rate // 8
    parameters = struct.pack("xB6xI12xI8x", ethernet, min(per_second, 2**32 - 1), limit)
    options = attribute(1, parameters), attribute(4, struct.pack("Q", per_second))
    _add_qdisc(netlink, index, _SHAPER, _ROOT, b"tbf", *options, attribute(6, struct.pack("I", BURST)))


def add_priority_bands(netlink: Netlink, index: int) -> None:
    """Make the shaper serve packets in order of their priority."""
    _add_qdisc(netlink, index, 2 * _SHAPER, _SHAPER + 1, b"pfifo_fast")


def shaper_drops(netlink: Netlink, index: int) -> int:
    echo = 8  # The kernel answers this query only as a notification.
    reply = netlink.request(rtnl.RTM_GETQDISC, _TCMSG.pack(index, 0, _ROOT, 0), echo)
    return int(struct.unpack_from("I", find_attribute(reply[_TCMSG.size :], _STATS), 12)[0])


def add_hooks(netlink: Netlink, index: int) -> None:
    _add_qdisc(netlink, index, 0xFFFF0000, _CLSACT, b"clsact")


def divert(test: Sequence[Instruction], index: int, side: int = EGRESS, *, copy: bool = False) -> bytes:
    """Filter options that move, or copy, the packets passing `test` to one side of another interface."""
    mode = (1 if side == EGRESS else 3) + copy
    parameters = struct.pack("8xi8xiI", _CONTINUE if copy else _STOLEN, mode, index)
    action = attribute(1, attribute(1, b"mirred\0"), attribute(2, attribute(2, parameters)))
    code = _assemble(test)
    return attribute(4, struct.pack("H", len(code) // 8)) + attribute(5, code) + attribute(1, action)


class Filter:
    """A filter on one side of an interface. Lower priorities run first."""

    def __init__(self, netlink: Netlink, index: int, side: int, priority: int, options: bytes) -> None:
        self._netlink = netlink
        self._place = index, side, priority << 16 | _ALL_PROTOCOLS
        netlink.request(rtnl.RTM_NEWTFILTER, self._name(1) + attribute(_OPTIONS, options), CREATE_OR_REPLACE)

    def _name(self, handle: int) -> bytes:
        index, side, info = self._place
        return _TCMSG.pack(index, handle, side, info) + attribute(_KIND, b"bpf\0")

    def packets(self) -> int:
        """How many packets it has diverted."""
        reply = self._netlink.request(rtnl.RTM_GETTFILTER, self._name(1))
        basic_statistics = find_attribute(reply[_TCMSG.size :], _OPTIONS, 1, 1, 4, 1)
        return int(struct.unpack_from("I", basic_statistics, 8)[0])

    def remove(self) -> None:
        self._netlink.request(rtnl.RTM_DELTFILTER, self._name(0))
