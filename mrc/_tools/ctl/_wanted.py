"""What a controller file asks of this host: its own items, and those of earlier files that stay."""

from collections.abc import Hashable, Iterator, Sequence
from ipaddress import IPv6Network
from typing import NamedTuple

from mrc._profile import (
    IPV6_MIN_MTU,
    Config,
    ConfigError,
    Fabric,
    IPAddress,
    IPInterface,
    Path,
    Peer,
    Plane,
    Srv6,
    locator,
)
from mrc._tools.ctl._journal import Journal
from mrc._tools.netlink import MAIN_TABLE, Address, Item, Kernel, Numbering, Route, Rule, Setting, Vlan

_OR_PRUNE = "allowed: another value, or --prune to remove what this file lacks"


class Goal(NamedTuple):
    asked: list[Item]  # by the file
    kept: list[Item]  # of earlier files
    absent: list[str]  # the devices that the file needs and the host lacks


def _subject(item: Item) -> Hashable:
    """What an item gives a value to. A file replaces an earlier item only by naming the same subject."""
    if isinstance(item, Vlan):
        return Vlan, item.device
    if isinstance(item, Setting):
        return Setting, item.device, item.name
    if isinstance(item, Address):
        return Address, item.device, item.address.ip
    if isinstance(item, Route):
        return Route, item.table, item.to, item.metric
    return Rule, item.version, item.source, item.device, item.ports


def _not_replaced(earlier: Sequence[Item], asked: Sequence[Item]) -> list[Item]:
    subjects = set(map(_subject, asked))
    runs = [item.ports for item in asked if isinstance(item, Rule) and item.ports]

    def replaced(item: Item) -> bool:
        if isinstance(item, Rule) and item.ports:  # An older rule would shadow a new one on the same ports.
            return any(first <= item.ports[1] and item.ports[0] <= last for first, last in runs)
        return _subject(item) in subjects

    return [item for item in earlier if not replaced(item)]


class _Planner:
    def __init__(self, config: Config, kernel: Kernel, journal: Journal, earlier: Sequence[Item]) -> None:
        self._config, self._kernel, self._journal = config, kernel, journal
        self._numbering = Numbering(config, earlier)
        self._earlier = list(dict.fromkeys(map(self._numbering.renumbered, earlier)))
        self._numbers = {plane.interface: number for number, plane in enumerate(config.planes)}
        # One NIC that failed to appear must not take the others with it. If all did, it is the wrong file.
        self._planes = [
            p for p in config.planes if (p.parent or p.interface) in kernel.links
        ] or config.planes
        self._left_out = [plane for plane in config.planes if plane not in self._planes]
        # The addresses that there will be: the file's, those that are kept, and those that someone else gave.
        named = [Address(p.interface, address) for p in self._planes for address in p.addresses]
        kept = set(_not_replaced(earlier, named))
        self._addresses = named + [
            each
            for each in kernel.addresses
            if (each in kept or each not in journal.entries) and each not in named
        ]

    def _error(self, plane: Plane, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._config.file}: plane[{self._numbers[plane.interface]}].{key}: {problem}")

    def _addresses_of(self, device: str) -> list[IPInterface]:
        return [each.address for each in self._addresses if each.device == device]

    def _is_neighbour(self, device: str, via: IPAddress) -> bool:
        own = self._addresses_of(device)
        near = (via.version == 6 and via.is_link_local) or any(via in address.network for address in own)
        return near and all(via != address.ip for address in own)

    def _unsized_vlans(self, parent: str) -> list[str]:
        """Earlier VLANs whose MTU this file does not decide. Linux would lower it with their parent's."""
        earlier = {item.device for item in self._earlier if isinstance(item, Setting) and item.name == "mtu"}
        earlier |= {item.device for item in self._earlier if isinstance(item, Vlan)} - self._numbers.keys()
        earlier -= {plane.interface for plane in self._config.planes if plane.mtu}
        links = self._kernel.links
        return [name for name in sorted(earlier) if (vlan := links[name].vlan) and vlan.parent == parent]

    def _check(self, plane: Plane) -> None:
        links = self._kernel.links
        key, device = ("parent", plane.parent) if plane.parent else ("interface", plane.interface)
        lasting = [name for name, link in links.items() if not (link.vlan and link.marked)]
        if device not in lasting:
            known = ", ".join(lasting[:16]) + (", ..." if len(lasting) > 16 else "")
            raise self._error(plane, key, f"this host has no {device} of its own; allowed: {known}")
        if plane.vlan and plane.interface in lasting and links[plane.interface].vlan != _vlan(plane):
            problem = f"{plane.interface} exists and is not VLAN {plane.vlan} on {plane.parent}"
            raise self._error(plane, "interface", f"{problem}; allowed: that VLAN, or an unused name")
        for item in self._earlier:
            unnamed = item.device not in self._numbers
            if unnamed and isinstance(item, Vlan) and (item.parent, item.id) == (plane.parent, plane.vlan):
                raise self._error(plane, "vlan", f"an earlier file made {item}; {_OR_PRUNE}")
        for vlan in self._unsized_vlans(plane.interface):
            if plane.mtu and plane.mtu < (needed := links[vlan].mtu):
                problem = f"would lower the {needed} that an earlier file gave {vlan}"
                raise self._error(plane, "mtu", f"{problem}; {_OR_PRUNE}")
        own = self._addresses_of(plane.interface)
        if plane.mtu and plane.mtu < IPV6_MIN_MTU and any(address.version == 6 for address in own):
            raise self._error(plane, "mtu", f"would erase IPv6 addresses; allowed: {IPV6_MIN_MTU} or more")
        for address in plane.addresses:
            for other in self._addresses:
                if other.address.ip == address.ip and other != Address(plane.interface, address):
                    allowed = _OR_PRUNE if other in self._earlier else "allowed: unused addresses"
                    raise self._error(plane, "addresses", f"the host has {other}; {allowed}")
        for number, route in enumerate(plane.routes):
            if not self._is_neighbour(plane.interface, route.via):
                problem = f"{route.via} is no neighbour; allowed: another address in the plane's subnets"
                raise self._error(plane, f"routes[{number}].via", problem)

    def _devices(self) -> Iterator[Item]:
        planes = self._planes
        for device in dict.fromkeys(plane.parent or plane.interface for plane in planes):
            own = next((plane.mtu for plane in planes if plane.interface == device), None)
            mtu = own or self._journal.original(self._kernel, device, "mtu") or 0
            for plane in planes:
                if plane.parent == device and plane.mtu and plane.mtu > mtu:
                    if own:
                        raise self._error(plane, "mtu", f"is {plane.mtu}; allowed: at most {device}'s {own}")
                    mtu = plane.mtu
            # An earlier file's MTU stays, unless this one gives another or its VLANs need more.
            now = self._kernel.links[device].mtu
            needed = max((plane.mtu or 0 for plane in planes if plane.parent == device), default=0)
            if own or Setting(device, "mtu", now) not in self._earlier:
                yield Setting(device, "mtu", mtu)
            elif needed >= now:
                yield Setting(device, "mtu", needed)
            yield Setting(device, "up", 1)
        for plane in planes:
            if plane.vlan:
                yield _vlan(plane)
                yield from [Setting(plane.interface, "mtu", plane.mtu)] if plane.mtu else []
                yield Setting(plane.interface, "up", 1)

    def _arp(self, device: str) -> Iterator[Item]:
        """In a shared subnet, any NIC would answer for this one's address and attract its traffic."""
        subnets = [address.network for address in self._addresses_of(device) if address.version == 4]
        others = [each for each in self._addresses if each.device != device]
        if device not in self._numbers:  # An earlier file's plane changes only for a newcomer in its subnet.
            others = [each for each in others if each.device in self._numbers]
        if any(other.address.ip in subnet for other in others for subnet in subnets):
            yield from (Setting(device, "arp_ignore", 1), Setting(device, "arp_announce", 2))

    def _for_everyone(self, route: Route, device: str) -> Iterator[Route]:
        """A plane's route, and a copy for sockets that have not chosen a plane. Never a second default."""
        yield route
        if route.to.prefixlen and route.device:
            metric = self._numbering.metric(device)
            yield Route(MAIN_TABLE, route.to, device, metric, route.via, program=route.program)

    def _plane_routes(self, plane: Plane) -> Iterator[Item]:
        device, table = plane.interface, self._numbering.plane_table(plane.interface)
        own = self._addresses_of(device)
        yield from (Route(table, a.network, device) for a in own if a.network.num_addresses > 1)
        for gateway in plane.routes:
            yield from self._for_everyone(Route(table, gateway.to, device, via=gateway.via), device)
        for address in own:
            yield Rule(address.version, self._numbering.priority + 1, table, source=address.ip)
            yield Rule(address.version, self._numbering.priority + 2, table, device=device)

    def _fabric_routes(self, srv6: Srv6, fabric: Fabric) -> Iterator[Item]:
        config, numbering, device = self._config, self._numbering, fabric.interface
        own = [address for address in self._addresses_of(device) if address.version == 6]
        if not own or not self._is_neighbour(device, fabric.via):
            raise ConfigError(
                f"{config.file}: srv6.fabric[{srv6.fabrics.index(fabric)}].via: {device} cannot reach"
                f" {fabric.via}; allowed: a neighbour of a plane that has an IPv6 address"
            )
        table, metric = numbering.plane_table(device), numbering.metric(device)
        first_hop = locator(srv6.block, srv6.usids[fabric.heads[0][0]])
        yield from self._for_everyone(Route(table, first_hop, device, via=fabric.via), device)
        # Inner packets get a table of their own. The kernel's local one would open ::1 to the fabric.
        for to in (*(IPv6Network(address.ip) for address in own), srv6.mirror_prefix):
            yield Route(numbering.inner_table, to, device, metric, local=True)
        own_locator = locator(srv6.block, srv6.usids[srv6.node])
        yield Route(MAIN_TABLE, own_locator, device, metric, inner_table=numbering.inner_table)
        for address, loop in srv6.mirrors(fabric).items():
            yield Route(table, IPv6Network(address), device, program=loop.program)
        for peer in fabric.peers:
            routed = config.routed_paths(fabric, peer)
            for ev, path in routed.items():
                yield _along(path, numbering.ev_table(ev), peer, device)
            # Traffic from any other port has no routing protocol to help it either.
            path = routed[min(routed, key=lambda ev: ev in config.deny.evs)]
            yield from self._for_everyone(_along(path, table, peer, device), device)

    def _asked(self) -> Iterator[Item]:
        numbering, profile = self._numbering, self._config.profile
        for plane in self._planes:
            self._check(plane)
        yield from self._devices()
        for device in numbering.slots:
            yield from self._arp(device)
        for plane in self._planes:
            yield from (Address(plane.interface, address) for address in plane.addresses)
        for plane in self._planes:
            yield from self._plane_routes(plane)
        if profile.srv6:
            for fabric in profile.srv6.fabrics:
                if all(fabric.interface != plane.interface for plane in self._left_out):
                    yield from self._fabric_routes(profile.srv6, fabric)
            for ev, (first, last) in enumerate(zip(profile.tables[0], profile.tables[-1], strict=True)):
                yield Rule(
                    6, numbering.priority, numbering.ev_table(ev), ports=(first.source_port, last.source_port)
                )

    def goal(self) -> Goal:
        asked = list(dict.fromkeys(self._asked()))
        # An address that gets another prefix length takes the route to its old subnet with it.
        old_subnets = {
            Route(self._numbering.plane_table(item.device), item.address.network, item.device)
            for item in self._earlier
            if isinstance(item, Address) and item not in self._addresses
        }
        kept = [item for item in _not_replaced(self._earlier, asked) if item not in old_subnets]
        return Goal(asked, kept, list(dict.fromkeys(p.parent or p.interface for p in self._left_out)))


def _along(path: Path | None, table: int, peer: Peer, device: str) -> Route:
    return (
        Route(table, peer.prefix, device, program=path.program) if path else Route(table, peer.prefix, None)
    )


def _vlan(plane: Plane) -> Vlan:
    return Vlan(plane.interface, plane.parent or "", plane.vlan or 0)


def wanted(config: Config, kernel: Kernel, journal: Journal, earlier: Sequence[Item]) -> Goal:
    """`earlier` stays unless it is replaced. Raises ConfigError if the file does not suit this host."""
    goal = _Planner(config, kernel, journal, earlier).goal()
    placed = {*goal.asked, *set(goal.kept).difference(earlier)}
    if taken := kernel.foreign_tables & {item.table for item in placed if isinstance(item, Rule)}:
        raise ConfigError(
            f"{config.file}: routing.first_table: something else uses table {min(taken)};"
            " allowed: the start of a run of unused tables"
        )
    return goal
