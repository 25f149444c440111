"""The `[srv6]` table: the nodes that each EV visits on its way to each peer, as a uSID program."""

import functools
import itertools
import math
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv6Address, IPv6Network

from mrc._profile._planes import MAX_PLANES, NETWORK, NEXT_HOP
from mrc._profile._section import Kind, Section, checked, integer, list_of, one_of

BLOCK_BITS = 32
USID_BITS = 16
MAX_USIDS = 6  # all that fit in the destination address
MAX_EVS = 640
MAX_PEERS = 1024


@dataclass(frozen=True)
class Peer:
    node: str
    prefix: IPv6Network  # the inner destinations that this node holds on this plane
    tail: tuple[str, ...]  # the switches on the way down to it


@dataclass(frozen=True)
class Fabric:
    """One plane's switches, as this host sees them."""

    interface: str
    via: IPv6Address
    heads: tuple[tuple[str, ...], ...]  # each way up, from the switch that the interface is cabled to
    peers: tuple[Peer, ...]


@dataclass(frozen=True)
class Path:
    """A whole way from this host to a peer, or back to itself."""

    nodes: tuple[str, ...]  # this host, each switch in order, the peer
    program: IPv6Address

    @property
    def switches(self) -> tuple[str, ...]:
        return self.nodes[1:-1]

    @property
    def links(self) -> tuple[tuple[str, str], ...]:
        return tuple(itertools.pairwise(self.nodes))


def program(block: IPv6Network, usids: Sequence[int]) -> IPv6Address:
    value = int(block.network_address)
    for place, usid in enumerate(usids, 1):
        value |= usid << (128 - BLOCK_BITS - USID_BITS * place)
    return IPv6Address(value)


def locator(block: IPv6Network, usid: int) -> IPv6Network:
    """The programs whose next instruction is `usid`."""
    return IPv6Network((program(block, [usid]), BLOCK_BITS + USID_BITS))


def _join(head: tuple[str, ...], tail: tuple[str, ...]) -> tuple[str, ...]:
    """Turn round at the first switch that is also on the way down, so a neighbour is reached directly."""
    for place, switch in enumerate(head):
        if switch in tail:
            return head[:place] + tail[tail.index(switch) :]
    return head + tail


@dataclass(frozen=True)
class Srv6:
    block: IPv6Network
    node: str
    usids: Mapping[str, int]
    fabrics: tuple[Fabric, ...]

    def path(self, head: tuple[str, ...], peer: Peer) -> Path:
        return self._through((*_join(head, peer.tail), peer.node))

    def _through(self, visited: Sequence[str]) -> Path:
        return Path((self.node, *visited), program(self.block, [self.usids[name] for name in visited]))

    def decode(self, address: IPv6Address) -> Path | None:
        """The path that a program names, unless it has a uSID that this file lacks."""
        usids = struct.unpack_from(f"!{MAX_USIDS}H", address.packed, BLOCK_BITS // 8)
        visited = [self._names.get(usid, "") for usid in usids if usid]
        return self._through(visited) if all(visited) and address in self.block else None

    @functools.cached_property
    def _names(self) -> dict[int, str]:
        return {usid: name for name, usid in self.usids.items()}

    @property
    def mirror_prefix(self) -> IPv6Network:
        return locator(self.block, 0)  # no node has that uSID

    def mirrors(self, fabric: Fabric) -> dict[IPv6Address, Path]:
        """Addresses whose packets go out to one switch and come back the same way, for `mrc map`.

        Unlike a peer's answer, which takes a path of the peer's choosing, every hop of these is known.
        """
        tails = dict.fromkeys(peer.tail for peer in fabric.peers)
        ways = [*fabric.heads, *(_join(head, tail) for head in fabric.heads for tail in tails)]
        outward = dict.fromkeys(way[:depth] for way in ways for depth in range(1, MAX_USIDS // 2 + 1))
        loops = [(*way, *reversed(way[:-1])) for way in outward]
        return {
            program(self.block, [0, *(self.usids[name] for name in loop)]): self._through((*loop, self.node))
            for loop in loops
        }


def _read_usids(section: Section) -> dict[str, int]:
    owners: dict[int, str] = {}
    for name in section.values:
        if not re.fullmatch(r"[\w./-]+", name):
            raise section.error(name, "bad name; allowed: letters, digits, '.', '/', '-' and '_'")
        usid = section.need(name, integer(1, 0xFFFF))
        if owners.setdefault(usid, name) != name:
            raise section.error(name, f"{usid:#x} is also {owners[usid]}'s; allowed: one node for each uSID")
    return {name: usid for usid, name in owners.items()}


def _read_heads(section: Section, key: str, switch: Kind[str]) -> tuple[tuple[str, ...], ...]:
    if key == "paths":
        heads = section.need(key, list_of(list_of(switch, 1, MAX_USIDS - 1), 1, MAX_EVS))
    else:
        several = list_of(switch, 1, MAX_EVS)
        hop = Kind(
            f"{switch.allowed}, or a list of them to choose from",
            lambda value: several.convert(value if isinstance(value, list) else [value]),
        )
        hops = section.need(key, list_of(hop, 1, MAX_USIDS - 1))
        if (count := math.prod(map(len, hops))) > MAX_EVS:
            raise section.error(key, f"makes {count} paths; allowed: at most {MAX_EVS}")
        heads = tuple(itertools.product(*hops))
    if len({head[0] for head in heads}) > 1:
        raise section.error(key, "begins at several switches; allowed: only the one cabled to the interface")
    for head in heads:
        if len(set(head)) < len(head):
            raise section.error(key, f"{' '.join(head)} is a loop; allowed: each switch once in a path")
    return heads


def _read_fabric(section: Section, key: str, other: Kind[str], interfaces: Sequence[str]) -> Fabric:
    section.allow(("interface", "via", key, "peers"), " in this profile mode")
    interface = section.need("interface", one_of(interfaces))
    via = section.need(
        "via", checked(NEXT_HOP, lambda via: via.version == 6, "the first switch's IPv6 address")
    )
    heads = _read_heads(section, key, other)
    prefix = checked(
        NETWORK, lambda to: to.version == 6, "an IPv6 address, or a prefix with no host bits set"
    )
    peers = []
    for entry in section.tables("peers", 1, MAX_PEERS):
        node = entry.allow(("node", "address", "tail")).need("node", other)
        tail = entry.need("tail", list_of(other, 1, MAX_USIDS - 1))
        for head in heads:
            visited = (*_join(head, tail), node)
            if len(set(visited)) < len(visited) or len(visited) > MAX_USIDS:
                problem = f"gives the path {' '.join(visited)}; allowed: at most {MAX_USIDS} nodes, each once"
                raise entry.error("tail", problem)
        peers.append(Peer(node, IPv6Network(entry.need("address", prefix)), tail))
    return Fabric(interface, IPv6Address(via), heads, tuple(peers))


def read_srv6(section: Section, mode: str, interfaces: Sequence[str]) -> Srv6:
    section.allow(("block", "node", "usids", "fabric"))
    allowed = f'an IPv6 /{BLOCK_BITS} such as "fcbb:bb00::/32"'
    block = section.need(
        "block", checked(NETWORK, lambda n: (n.version, n.prefixlen) == (6, BLOCK_BITS), allowed)
    )
    usids = _read_usids(section.table("usids"))
    if not usids:
        raise section.error("usids", "missing; allowed: a table that gives each host and switch its uSID")
    node = section.need("node", one_of(usids))
    other = one_of(name for name in usids if name != node)
    key = "paths" if mode == "explicit" else "template"
    fabrics: list[Fabric] = []
    seen: set[tuple[str, object]] = set()
    for entry in section.tables("fabric", 1, MAX_PLANES):
        fabric = _read_fabric(entry, key, other, interfaces)
        claims: list[tuple[str, object]] = [("interface", fabric.interface), (key, fabric.heads[0][0])]
        for claim in claims:
            if claim in seen:
                raise entry.error(claim[0], f"{claim[1]} belongs to an earlier fabric; allowed: one each")
            seen.add(claim)
        if len({peer.prefix for peer in fabric.peers}) < len(fabric.peers):
            raise entry.error("peers", "two peers have one address; allowed: each address once")
        if any(peer.prefix.overlaps(block) for peer in fabric.peers):
            raise entry.error("peers", f"an address overlaps the block; allowed: addresses outside {block}")
        fabrics.append(fabric)
    return Srv6(IPv6Network(block), node, usids, tuple(fabrics))
