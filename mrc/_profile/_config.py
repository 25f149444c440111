"""A whole controller file, checked. Reading one touches nothing else on the host."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass

from mrc._profile import _section
from mrc._profile._congestion import Congestion, read_congestion, read_dscp
from mrc._profile._evs import EVProfile, read_evs
from mrc._profile._planes import Plane, read_planes
from mrc._profile._section import Section, checked, integer, list_of, one_of
from mrc._profile._srv6 import MAX_EVS, Fabric, Path, Peer

VERSION = 1
MAX_SRV6_ROUTES = 65536


@dataclass(frozen=True)
class Deny:
    evs: frozenset[int]
    switches: frozenset[str]
    links: frozenset[frozenset[str]]  # a link is denied in both directions

    def bars(self, path: Path) -> bool:
        crosses = any(frozenset(link) in self.links for link in path.links)
        return crosses or not self.switches.isdisjoint(path.switches)

    def covers(self, ev: int, path: Path) -> bool:
        return ev in self.evs or self.bars(path)


@dataclass(frozen=True)
class Config:
    file: str
    planes: tuple[Plane, ...]
    profile: EVProfile
    congestion: Congestion
    dscp: dict[str, int]
    deny: Deny
    first_table: int | None  # None keeps the numbers in force
    priority: int | None

    def paths(self, ev: int) -> dict[Peer, Path]:
        """Where an EV leads, for each peer on its plane. Only SRv6 names paths."""
        if self.profile.srv6 is None:
            return {}
        fabric, head = self.profile.ways[ev]
        return {peer: self.profile.srv6.path(head, peer) for peer in fabric.peers}

    def routed_paths(self, fabric: Fabric, peer: Peer) -> dict[int, Path | None]:
        """Where a plane's EVs really take packets for a peer, by EV.

        One whose own path is denied borrows a sibling's, so a deny list takes effect without the help of any
        running process. None means that the plane has no path left.
        """
        assert self.profile.srv6
        own = {
            ev: self.profile.srv6.path(head, peer)
            for ev, (owner, head) in enumerate(self.profile.ways)
            if owner is fabric
        }
        spare = itertools.cycle([path for ev, path in own.items() if not self.deny.covers(ev, path)])
        return {ev: next(spare, None) if self.deny.bars(path) else path for ev, path in own.items()}

    def denied_evs(self) -> frozenset[int]:
        """The EVs that may reach nobody. One barred only from some peers is diverted by its routes."""
        return self.deny.evs | {
            ev
            for ev in range(len(self.profile.ways))
            if all(self.deny.covers(ev, path) for path in self.paths(ev).values())
        }


def _read_deny(section: Section, profile: EVProfile) -> Deny:
    if profile.mode == "auto" and section.values:
        raise section.error(next(iter(section.values)), 'allowed only in mode "explicit" or "generated"')
    section.allow(
        ("evs", "switches", "links") if profile.srv6 else ("evs",), f' in format "{profile.format}"'
    )
    evs = section.get("evs", list_of(integer(0, (profile.count or 1) - 1), 0, MAX_EVS), ())
    # Any named node will do, even off this host's paths, so that one list can go to every host.
    node = one_of(profile.srv6.usids if profile.srv6 else ())
    link = checked(
        list_of(node, 2, 2), lambda ends: ends[0] != ends[1], f"a pair of two nodes, {node.allowed}"
    )
    return Deny(
        evs=frozenset(evs),
        switches=frozenset(section.get("switches", list_of(node, 0, 4096), ())),
        links=frozenset(map(frozenset, section.get("links", list_of(link, 0, 4096), ()))),
    )


def _read_versioned(path: str | os.PathLike[str]) -> Section:
    top = _section.read(path)
    top.need("version", checked(integer(VERSION, VERSION), bool, f"the number {VERSION}"))
    return top


def _with_list(deny: Deny, path: str | os.PathLike[str], profile: EVProfile) -> Deny:
    top = _read_versioned(path).allow(("version", "deny"), " in a deny list")
    if profile.srv6 is None:
        raise top.error("deny", 'needs source routes; allowed: only with profile.format "srv6"')
    listed = _read_deny(top.table("deny").allow(("switches", "links"), " in a deny list"), profile)
    return Deny(deny.evs, deny.switches | listed.switches, deny.links | listed.links)


def load(path: str | os.PathLike[str], deny_lists: Sequence[str | os.PathLike[str]] = ()) -> Config:
    """Read and check a file, and add deny lists to its own. Raises ConfigError."""
    top = _read_versioned(path)
    top.allow(("version", "plane", "routing", "profile", "srv6", "congestion", "dscp", "deny"))
    routing = top.table("routing").allow(("first_table", "priority"))
    planes = read_planes(top)
    profile = read_evs(top, [plane.interface for plane in planes])
    if (routes := sum(len(fabric.peers) for fabric, _ in profile.ways)) > MAX_SRV6_ROUTES:
        raise top.error(
            "srv6", f"needs {routes} routes (EVs times peers); allowed: at most {MAX_SRV6_ROUTES}"
        )
    deny = _read_deny(top.table("deny"), profile)
    for listed in deny_lists:
        deny = _with_list(deny, listed, profile)
    config = Config(
        file=top.file,
        planes=planes,
        profile=profile,
        congestion=read_congestion(top.table("congestion")),
        dscp=read_dscp(top.table("dscp")),
        deny=deny,
        first_table=routing.get("first_table", integer(256, 1 << 30), None),
        priority=routing.get("priority", integer(1, 32763), None),
    )
    if len(config.denied_evs()) == profile.count:
        raise top.error("deny", "covers every EV; allowed: a list that leaves at least one")
    return config
