"""What a controller file asks of this host: a list of items, in the order in which they can be made."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv6Network

from mrc.ctl._config import Config
from mrc.ctl._items import MAIN_TABLE, Address, Item, Route, Rule, Setting, Vlan
from mrc.ctl._kernel import Kernel
from mrc.ctl._ledger import Ledger
from mrc.ctl._planes import IPV6_MIN_MTU, IPAddress, IPInterface, Plane
from mrc.ctl._section import ConfigError
from mrc.ctl._srv6 import Fabric, Path, Peer, Srv6, locator

_FIRST_METRIC = 49710  # in the main table, where any route of the operator's should win


class _Planner:
    def __init__(self, config: Config, kernel: Kernel, ledger: Ledger) -> None:
        self._config, self._kernel, self._ledger = config, kernel, ledger
        self._numbers = {plane.interface: number for number, plane in enumerate(config.planes)}
        # The addresses that there will be: the file's, and those that someone else gave.
        self._addresses = [Address(p.interface, address) for p in config.planes for address in p.addresses]
        self._addresses += [
            each for each in kernel.addresses if each not in ledger.entries and each not in self._addresses
        ]

    def _error(self, plane: Plane, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._config.file}: plane[{self._numbers[plane.interface]}].{key}: {problem}")

    def _addresses_of(self, device: str) -> list[IPInterface]:
        return [each.address for each in self._addresses if each.device == device]

    def _is_neighbour(self, device: str, via: IPAddress) -> bool:
        own = self._addresses_of(device)
        near = (via.version == 6 and via.is_link_local) or any(via in address.network for address in own)
        return near and all(via != address.ip for address in own)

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
        own = self._addresses_of(plane.interface)
        if plane.mtu and plane.mtu < IPV6_MIN_MTU and any(address.version == 6 for address in own):
            raise self._error(plane, "mtu", f"would erase IPv6 addresses; allowed: {IPV6_MIN_MTU} or more")
        for address in plane.addresses:
            for other in self._addresses:
                if other.address.ip == address.ip and other != Address(plane.interface, address):
                    raise self._error(plane, "addresses", f"the host has {other}; allowed: unused addresses")
        for number, route in enumerate(plane.routes):
            if not self._is_neighbour(plane.interface, route.via):
                problem = f"{route.via} is no neighbour; allowed: another address in the plane's subnets"
                raise self._error(plane, f"routes[{number}].via", problem)

    def _devices(self) -> Iterator[Item]:
        planes = self._config.planes
        for device in dict.fromkeys(plane.parent or plane.interface for plane in planes):
            own = next((plane.mtu for plane in planes if plane.interface == device), None)
            mtu = own or self._ledger.original(self._kernel, device, "mtu") or 0
            for plane in planes:
                if plane.parent == device and plane.mtu and plane.mtu > mtu:
                    if own:
                        raise self._error(plane, "mtu", f"is {plane.mtu}; allowed: at most {device}'s {own}")
                    mtu = plane.mtu
            yield from (Setting(device, "mtu", mtu), Setting(device, "up", 1))
        for plane in planes:
            if plane.vlan:
                yield _vlan(plane)
                yield from [Setting(plane.interface, "mtu", plane.mtu)] if plane.mtu else []
                yield Setting(plane.interface, "up", 1)

    def _arp(self, device: str) -> Iterator[Item]:
        """In a shared subnet, any NIC would answer for this one's address and attract its traffic."""
        subnets = [address.network for address in self._addresses_of(device) if address.version == 4]
        others = [each.address for each in self._addresses if each.device != device]
        if any(other.ip in subnet for other in others for subnet in subnets):
            yield from (Setting(device, "arp_ignore", 1), Setting(device, "arp_announce", 2))

    def _for_everyone(self, route: Route, device: str) -> Iterator[Route]:
        """A plane's route, and a copy for sockets that have not chosen a plane. Never a second default."""
        yield route
        if route.to.prefixlen and route.device:
            metric = _FIRST_METRIC + self._numbers[device]
            yield Route(MAIN_TABLE, route.to, device, metric, route.via, program=route.program)

    def _plane_routes(self, plane: Plane) -> Iterator[Item]:
        device, table = plane.interface, self._config.plane_table(plane.interface)
        own = self._addresses_of(device)
        yield from (Route(table, a.network, device) for a in own if a.network.num_addresses > 1)
        for gateway in plane.routes:
            yield from self._for_everyone(Route(table, gateway.to, device, via=gateway.via), device)
        for address in own:
            yield Rule(address.version, self._config.priority + 1, table, source=address.ip)
            yield Rule(address.version, self._config.priority + 2, table, device=device)

    def _fabric_routes(self, srv6: Srv6, fabric: Fabric) -> Iterator[Item]:
        config, device = self._config, fabric.interface
        own = [address for address in self._addresses_of(device) if address.version == 6]
        if not own or not self._is_neighbour(device, fabric.via):
            raise ConfigError(
                f"{config.file}: srv6.fabric[{srv6.fabrics.index(fabric)}].via: {device} cannot reach"
                f" {fabric.via}; allowed: a neighbour of a plane that has an IPv6 address"
            )
        table, metric = config.plane_table(device), _FIRST_METRIC + self._numbers[device]
        first_hop = locator(srv6.block, srv6.usids[fabric.heads[0][0]])
        yield from self._for_everyone(Route(table, first_hop, device, via=fabric.via), device)
        # Inner packets get a table of their own. The kernel's local one would open ::1 to the fabric.
        for to in (*(IPv6Network(address.ip) for address in own), srv6.mirror_prefix):
            yield Route(config.inner_table, to, device, metric, local=True)
        own_locator = locator(srv6.block, srv6.usids[srv6.node])
        yield Route(MAIN_TABLE, own_locator, device, metric, inner_table=config.inner_table)
        for address, loop in srv6.mirrors(fabric).items():
            yield Route(table, IPv6Network(address), device, program=loop.program)
        for peer in fabric.peers:
            routed = config.routed_paths(fabric, peer)
            for ev, path in routed.items():
                yield _along(path, config.ev_table(ev), peer, device)
            # Traffic from any other port has no routing protocol to help it either.
            path = routed[min(routed, key=lambda ev: ev in config.deny.evs)]
            yield from self._for_everyone(_along(path, table, peer, device), device)

    def items(self) -> Iterator[Item]:
        config, profile = self._config, self._config.profile
        for plane in config.planes:
            self._check(plane)
        yield from self._devices()
        for plane in config.planes:
            yield from self._arp(plane.interface)
            yield from (Address(plane.interface, address) for address in plane.addresses)
        for plane in config.planes:
            yield from self._plane_routes(plane)
        if profile.srv6:
            for fabric in profile.srv6.fabrics:
                yield from self._fabric_routes(profile.srv6, fabric)
            for ev, (first, last) in enumerate(zip(profile.tables[0], profile.tables[-1], strict=True)):
                yield Rule(
                    6, config.priority, config.ev_table(ev), ports=(first.source_port, last.source_port)
                )


def _along(path: Path | None, table: int, peer: Peer, device: str) -> Route:
    return (
        Route(table, peer.prefix, device, program=path.program) if path else Route(table, peer.prefix, None)
    )


def _vlan(plane: Plane) -> Vlan:
    return Vlan(plane.interface, plane.parent or "", plane.vlan or 0)


def wanted(config: Config, kernel: Kernel, ledger: Ledger) -> Sequence[Item]:
    """Raises ConfigError if the file does not suit this host."""
    items = list(dict.fromkeys(_Planner(config, kernel, ledger).items()))
    if taken := kernel.foreign_tables & {item.table for item in items if isinstance(item, Rule)}:
        raise ConfigError(
            f"{config.file}: routing.first_table: something else uses table {min(taken)};"
            " allowed: the start of a run of unused tables"
        )
    return items
