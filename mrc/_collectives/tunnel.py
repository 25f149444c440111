"""The tunnel through which a rank reached the others, and which its group's data then has to stay in."""

import socket
from collections import Counter
from collections.abc import Mapping
from ipaddress import ip_address
from typing import NamedTuple

_ANY_PORT = 9


class Tunnel(NamedTuple):
    name: str
    offered: list[str]  # the hosts at which other ranks may dial this one
    local: frozenset[str]  # every address of the device

    def leads_to(self, host: str) -> bool:
        return _source_for(host) in self.local


def host_of(place: str) -> str:
    return place.rpartition(":")[0].strip("[]")


def _source_for(host: str) -> str | None:
    """The local address that the routing table picks, or None without a route. Nothing is sent."""
    try:
        family = socket.AF_INET6 if ip_address(host).version == 6 else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((host, _ANY_PORT))
            return _canonical(probe.getsockname()[0])
    except (OSError, ValueError):
        return None


def _canonical(host: str) -> str:
    address = ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address)


def find_tunnel(name: str, devices: Mapping[str, str]) -> Tunnel | None:
    """The tunnel that leads to the host `name`, or that has its address. Raises if it does not resolve.

    `devices` has the local tunnels' names, by address.
    """
    if not devices:
        return None
    hosts = {_canonical(str(found[4][0])) for found in socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM)}
    sources = [source for host in sorted(hosts) if (source := host if host in devices else _source_for(host))]
    inside = [source for source in sources if source in devices]
    # As for `connect`: a name may have one address in each family. With more, it names other ways too.
    in_one_family = max(Counter(":" in source for source in sources).values(), default=0)
    if not inside or (len(inside) < len(sources) and in_one_family > 1):
        return None
    names = {devices[source] for source in inside}
    local = frozenset(address for address, device in devices.items() if device in names)
    return Tunnel(",".join(sorted(names)), list(dict.fromkeys(inside)), local)
