"""Works out which paths there are to probe."""

import contextlib
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from ipaddress import IPv6Address, ip_address
from typing import TYPE_CHECKING, NamedTuple

from mrc import Error
from mrc._profile import EV, Config, Fabric, IPAddress, Peer, Profile, Srv6, profile_of
from mrc._tools.command import UsageError
from mrc._tools.dialling import port_of
from mrc._tools.map._prober import Flow, Prober
from mrc._tools.map._wire import End

if TYPE_CHECKING:
    from mrc import Connection

_IPV6_AUTOFLOWLABEL = 70
_QUIET_SECONDS = 0.3  # without a new plane, after which a connection has probably found them all


class Pair(NamedTuple):
    """A plane to a peer."""

    peer: str
    interface: str
    local: IPAddress
    target: End
    source_port: int = 0  # the only one at which a firewall lets answers in


def claiming(
    profile: Profile | None, prober: Prober, build: Callable[[Sequence[EV] | None], list[Flow]]
) -> list[Flow]:
    """Build on the first of the profile's EV tables that no endpoint is using."""

    def attempt(table: Sequence[EV] | None) -> list[Flow]:
        with contextlib.ExitStack() as undo:
            undo.callback(prober.close_sockets)
            flows = build(table)
            undo.pop_all()
        return flows

    return profile.claim(attempt) if profile else attempt(None)


def pairs_of(connections: Mapping[str, "Connection"]) -> tuple[list[Pair], list[tuple[str, str]]]:
    """Of each peer, once no more are being found; and the peers and interfaces that have nothing to probe."""
    known, found = -1, {peer: each.stats().planes for peer, each in connections.items()}
    while connections and sum(map(len, found.values())) > known:
        time.sleep(_QUIET_SECONDS)
        known = sum(map(len, found.values()))
        found = {peer: each.stats().planes for peer, each in connections.items()}
    pairs, missing = [], []
    for peer, planes in found.items():
        for plane in planes:
            local, remote = ip_address(plane.local), ip_address(plane.remote)
            if remote.is_unspecified:
                missing.append((peer, plane.interface))
            else:
                pairs.append(Pair(peer, plane.interface, local, End(remote, port_of(connections[peer].peer))))
    return pairs, missing


def hashed(prober: Prober, pairs: Sequence[Pair], table: Sequence[EV] | None, per_plane: int) -> list[Flow]:
    """Paths that switches pick by hashing: the profile's EVs, or else so many fresh source ports."""
    flows, labelled = [], any(ev.flow_label for ev in table or ())
    for peer, interface, local, target, source_port in pairs:
        if table is None and source_port:
            flows.append(Flow(interface, local, prober.socket(local.version, source_port), target, peer))
        elif table is None:
            sockets = [prober.socket(local.version, 0, number) for number in range(per_plane)]
            flows += [Flow(interface, local, each, target, peer) for each in sockets]
        for number, ev in enumerate(table or ()):
            if ev.interface in (None, interface):
                bound = prober.socket(local.version, ev.source_port)
                if local.version == 6 and labelled:  # As in an endpoint, 0 is then a label like any other.
                    bound.setsockopt(socket.IPPROTO_IPV6, _IPV6_AUTOFLOWLABEL, 0)
                flows.append(Flow(interface, local, bound, target, peer, number, ev.flow_label))
    return flows


def srv6_targets(config: Config, srv6: Srv6, hosts: Sequence[str]) -> dict[Peer, list[IPv6Address]]:
    """The addresses to probe, for hosts given by node name or address. None given means all."""
    peers = [peer for fabric in srv6.fabrics for peer in fabric.peers]
    single = [peer for peer in peers if peer.prefix.num_addresses == 1]
    targets: dict[Peer, list[IPv6Address]] = {} if hosts else {p: [p.prefix.network_address] for p in single}
    for host in hosts:
        found = {peer: peer.prefix.network_address for peer in single if peer.node == host}
        with contextlib.suppress(ValueError):
            found = found or {peer: IPv6Address(host) for peer in peers if IPv6Address(host) in peer.prefix}
        if not found:
            raise UsageError(f"{config.file} has no address for {host}; give a peer's node name or address")
        for peer, address in found.items():
            targets.setdefault(peer, []).append(address)
    return targets


class SourceRoutes:
    """The programs as the kernel holds them, which a deny list may have made differ from the file's."""

    def __init__(self, config: Config, srv6: Srv6) -> None:
        from mrc._tools.netlink import Kernel, Numbering, Route  # Only this needs pyroute2.

        self._config, self._srv6 = config, srv6
        with Kernel.open() as kernel:
            self._numbering = Numbering(config, kernel.routing)
            self._routes = {(r.table, str(r.to)): r for r in kernel.routing if isinstance(r, Route)}
            self._local = {a.device: a.address.ip for a in kernel.addresses if a.address.version == 6}
        self.absent = profile_of(config).absent()
        self.barred: set[tuple[str, str]] = set()  # the interfaces and peers with no path left to probe

    def _not_applied(self) -> Error:
        file = self._config.file
        return Error(f"this host's routes are not those of {file}; run 'mrc ctl apply {file}' as root")

    def _mirrors(self, prober: Prober, fabric: Fabric) -> list[Flow]:
        interface, flows = fabric.interface, []
        bound = prober.socket(6, 0)
        for address, path in self._srv6.mirrors(fabric).items():
            route = self._routes.get((self._numbering.plane_table(interface), f"{address}/128"))
            if route is None or route.program != path.program or interface not in self._local:
                raise self._not_applied()
            target = End(address, bound.getsockname()[1])
            flows.append(Flow(interface, self._local[interface], bound, target, None, path=path))
        return flows

    def flows(
        self, prober: Prober, table: Sequence[EV], targets: dict[Peer, list[IPv6Address]], port: int
    ) -> list[Flow]:
        flows = [
            flow
            for fabric in self._srv6.fabrics
            if fabric.interface not in self.absent
            for flow in self._mirrors(prober, fabric)
        ]
        seen = set()
        for number, (fabric, _) in enumerate(self._config.profile.ways):
            bound, interface = prober.socket(6, table[number].source_port), fabric.interface
            for peer in filter(targets.__contains__, () if interface in self.absent else fabric.peers):
                route = self._routes.get((self._numbering.ev_table(number), str(peer.prefix)))
                if route and not route.program:
                    self.barred.add((interface, peer.node))
                    continue
                path = self._srv6.decode(route.program) if route and route.program else None
                if path is None:
                    raise self._not_applied()
                for address in targets[peer]:
                    if (path, address) not in seen:  # Neighbours are one path away, whatever the EV.
                        seen.add((path, address))
                        local, target = self._local[interface], End(address, port)
                        flows.append(Flow(interface, local, bound, target, peer.node, number, path=path))
        return flows
