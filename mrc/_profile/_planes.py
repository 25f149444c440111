"""The `[[plane]]` tables of a controller file."""

import re
from dataclasses import dataclass
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_address,
    ip_interface,
    ip_network,
)

from mrc._profile._section import Section, checked, integer, list_of, text
from mrc._util.units import Ambiguous

IPAddress = IPv4Address | IPv6Address
IPInterface = IPv4Interface | IPv6Interface
IPNetwork = IPv4Network | IPv6Network

MAX_PLANES = 16
IPV6_MIN_MTU = 1280


@dataclass(frozen=True)
class Gateway:
    to: IPNetwork
    via: IPAddress


@dataclass(frozen=True)
class Plane:
    interface: str
    parent: str | None  # with `vlan`, for an interface that the controller makes
    vlan: int | None
    mtu: int | None
    addresses: tuple[IPInterface, ...]
    routes: tuple[Gateway, ...]


def _refuse_octal(word: str) -> None:
    if re.fullmatch(r"[0-9./]+", word) and re.search(r"(^|\.)0[0-9]", word):
        raise Ambiguous(word, "some programs read a number that starts with 0 as octal")


def _unicast(word: str) -> IPAddress:
    _refuse_octal(word)
    address = ip_address(word)
    if "%" in word or address.is_multicast or address.is_unspecified or address.is_loopback:
        raise ValueError
    return address


def _host_address(word: str) -> IPInterface:
    address, _length = word.split("/")  # a forgotten length would silently mean /32
    if _unicast(address) in ip_network("fe80::/10"):  # a plane's rules cannot tell these apart
        raise ValueError
    return ip_interface(word)


def _network(word: str) -> IPNetwork:
    _refuse_octal(word)
    if "%" in word:
        raise ValueError
    return ip_network(word)


_INTERFACE = checked(
    text("an interface name of 1 to 15 bytes, without spaces, '/', ':', ',' or '%'", str),
    lambda name: (
        bool(re.fullmatch(r"[^\s/:,%]+", name))
        and name.isprintable()
        and len(name.encode()) <= 15
        and name not in (".", "..", "all", "default")
    ),
)
_HOST_ADDRESS = text('a routable address with its prefix length, such as "10.0.1.5/24"', _host_address)
NEXT_HOP = text('a unicast address such as "10.0.1.1" or "fd00:1::1"', _unicast)
NETWORK = text('a prefix with no host bits set, such as "10.1.0.0/16" or "fd00:2::/64"', _network)


def _gateway(section: Section) -> Gateway:
    via = section.allow(("to", "via")).need("via", NEXT_HOP)
    if section.values.get("to") == "default":
        return Gateway(ip_network("0.0.0.0/0" if via.version == 4 else "::/0"), via)
    allowed = f'"default" or an IPv{via.version} prefix with no host bits set, since via is IPv{via.version}'
    return Gateway(section.need("to", checked(NETWORK, lambda to: to.version == via.version, allowed)), via)


def _plane(section: Section) -> Plane:
    section.allow(("interface", "parent", "vlan", "mtu", "addresses", "routes"))
    tagged = "parent" in section.values or "vlan" in section.values
    addresses = section.get("addresses", list_of(_HOST_ADDRESS, 0, 16), ())
    least_mtu = IPV6_MIN_MTU if any(address.version == 6 for address in addresses) else 576
    routes: dict[IPNetwork, Gateway] = {}
    for entry in section.tables("routes", 0, 256):
        route = _gateway(entry)
        if route.to in routes or any(route.to == address.network for address in addresses):
            raise entry.error("to", f"the plane already reaches {route.to}; allowed: each prefix once")
        routes[route.to] = route
    return Plane(
        interface=section.need("interface", _INTERFACE),
        parent=section.need("parent", _INTERFACE) if tagged else None,
        vlan=section.need("vlan", integer(1, 4094)) if tagged else None,
        mtu=section.get("mtu", integer(least_mtu, 65535), None),
        addresses=addresses,
        routes=tuple(routes.values()),
    )


def read_planes(top: Section) -> tuple[Plane, ...]:
    sections = top.tables("plane", 0, MAX_PLANES)
    planes = tuple(map(_plane, sections))
    made = {plane.interface for plane in planes if plane.vlan}
    seen: set[tuple[str, str]] = set()
    for section, plane in zip(sections, planes, strict=True):
        if plane.parent in made:
            raise section.error(
                "parent", f"{plane.parent} is a VLAN of this file; allowed: an existing device"
            )
        claims = [("interface", plane.interface), *(("addresses", str(each.ip)) for each in plane.addresses)]
        if plane.vlan:
            claims.append(("vlan", f"{plane.vlan} on {plane.parent}"))
        for claim in claims:
            if claim in seen:
                raise section.error(claim[0], f"{claim[1]} appears twice; allowed: once in the file")
            seen.add(claim)
    return planes
