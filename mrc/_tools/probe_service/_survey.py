"""One host's interfaces, settings and routes. Nothing here sends a packet or changes anything."""

import contextlib
import ipaddress
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.ethtool.ioctl import IoctlEthtool, NoSuchDevice, NotSupportedError

from mrc import Endpoint
from mrc._tools.internals import usable_addresses
from mrc._tools.probe_service._firewall import MAX_CHAINS, Chain, read_chains

MAX_NICS = 31
WANTED_BUFFER = 4 << 20
# The kernel's name for each offload that helps mrc, and the name that `ethtool -K` takes.
OFFLOADS = {
    "tx-checksum-ip-generic": "tx",
    "tx-checksum-ipv4": "tx",
    "tx-scatter-gather": "sg",
    "tx-generic-segmentation": "gso",
    "tx-udp-segmentation": "tx-udp-segmentation",
    "rx-checksum": "rx",
    "rx-gro": "gro",
}
_IFF_UP, _IFF_LOWER_UP = 0x1, 0x10000
_RTM_F_FIB_MATCH = 0x2000
_HARMLESS_NAME = re.compile(r"\w[\w.@+=-]{0,63}", re.ASCII)


@dataclass(frozen=True)
class Nic:
    """One address of an interface. `offloads_off` lists only those that could be turned on."""

    name: str
    address: str
    prefix: int
    mtu: int
    up: bool
    carrier: bool
    rp_filter: int
    arp_ignore: int
    arp_announce: int
    arp_filter: int
    offloads_off: list[str]

    @property
    def ip(self) -> ipaddress.IPv4Interface | ipaddress.IPv6Interface:
        return ipaddress.ip_interface(f"{self.address}/{self.prefix}")

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.address else socket.AF_INET


@dataclass(frozen=True)
class Survey:
    """The buffers are the largest that a socket is granted, up to `WANTED_BUFFER`."""

    nics: list[Nic]
    receive_buffer: int
    send_buffer: int
    chains: list[Chain]

    def check(self) -> None:
        """Raise ValueError unless a peer's survey is safe to probe, and to quote in commands."""
        if len(self.nics) > MAX_NICS or len(self.chains) > MAX_CHAINS:
            raise ValueError("it is too long")
        for nic in self.nics:
            address = nic.ip.ip
            if (
                address.is_multicast
                or address.is_unspecified
                or str(address) != nic.address
                or "%" in nic.address
            ):
                raise ValueError(f"{nic.address!r} is not a host's address")
        names = [nic.name for nic in self.nics] + [name for nic in self.nics for name in nic.offloads_off]
        names += [name for chain in self.chains for name in (chain.family, chain.table, chain.name)]
        for name in names:
            if not _HARMLESS_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a plain name")


@dataclass(frozen=True)
class Route:
    """From one NIC to a peer's address.

    `gateway` is "", "default" or "specific" for the route through that NIC. `device` is the one that the
    kernel picks when left to itself, which is what rp_filter goes by.
    """

    gateway: str
    device: str


def _setting(interface: str, name: str) -> int:
    """For these settings the kernel takes the greater of the interface's value and that of `all`."""
    values = [0]
    for scope in "all", interface:
        with contextlib.suppress(OSError):
            values.append(int(Path("/proc/sys/net/ipv4/conf", scope, name).read_text()))
    return max(values)


def _offloads_off(interface: str) -> list[str]:
    ethtool = IoctlEthtool(interface)
    try:
        features = {name: (active, changeable) for name, active, changeable, *_ in ethtool.get_features()}
    except (OSError, NoSuchDevice, NotSupportedError):
        return []
    finally:
        ethtool.sock.close()
    return list(dict.fromkeys(flag for name, flag in OFFLOADS.items() if features.get(name) == (False, True)))


def _granted(option: int) -> int:
    """Asked of a socket, because the sysctls are hidden in some containers. The kernel reports double."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as trial:
        trial.setsockopt(socket.SOL_SOCKET, option, WANTED_BUFFER)
        return trial.getsockopt(socket.SOL_SOCKET, option) // 2


def _nic(link: Any, address: str, prefix: int) -> Nic:
    name, flags = link.get("ifname"), link["flags"]
    return Nic(
        name,
        address,
        prefix,
        link.get("mtu"),
        up=bool(flags & _IFF_UP),
        carrier=bool(flags & _IFF_LOWER_UP),
        rp_filter=_setting(name, "rp_filter"),
        arp_ignore=_setting(name, "arp_ignore"),
        arp_announce=_setting(name, "arp_announce"),
        arp_filter=_setting(name, "arp_filter"),
        offloads_off=[] if ipaddress.ip_address(address).is_loopback else _offloads_off(name),
    )


def take_survey(endpoint: Endpoint, loopback: bool = False) -> Survey:
    """Of the addresses that the endpoint may use: those on loopback, or all the others."""
    with IPRoute() as netlink:
        links = {link["index"]: link for link in netlink.get_links()}
        prefixes = {
            (entry["index"], entry.get("local") or entry.get("address")): entry["prefixlen"]
            for entry in netlink.get_addr()
        }
    nics = []
    for device, address in usable_addresses(endpoint):
        prefix = prefixes.get((device, str(address)), 8 if address.is_loopback else None)
        if (
            prefix is None
            or address.is_loopback != loopback
            or (address.version == 6 and address.is_link_local)
        ):
            continue
        link = links[device]
        idle_bridge = link.get(("linkinfo", "kind")) == "bridge" and not link["flags"] & _IFF_LOWER_UP
        if _HARMLESS_NAME.fullmatch(link.get("ifname")) and not idle_bridge:  # docker0 without containers
            nics.append(_nic(link, str(address), prefix))
    chains = [
        c for c in read_chains() if _HARMLESS_NAME.fullmatch(c.table) and _HARMLESS_NAME.fullmatch(c.name)
    ]
    return Survey(nics, _granted(socket.SO_RCVBUF), _granted(socket.SO_SNDBUF), chains)


def _route(netlink: Any, nic: Nic, address: str) -> Route:
    gateway = device = ""
    with contextlib.suppress(NetlinkError, OSError):
        pinned = {"oif": socket.if_nametoindex(nic.name), "flags": _RTM_F_FIB_MATCH}
        (entry,) = netlink.route("get", dst=address, src=nic.address, **pinned)
        if any(entry.get_attr(name) for name in ("RTA_GATEWAY", "RTA_VIA", "RTA_MULTIPATH")):
            gateway = "specific" if entry["dst_len"] else "default"
    with contextlib.suppress(NetlinkError, OSError):
        (entry,) = netlink.route("get", dst=address, src=nic.address)
        device = socket.if_indextoname(entry.get_attr("RTA_OIF"))
    return Route(gateway, device)


def find_routes(ours: Survey, theirs: Survey) -> list[list[Route]]:
    """For each of our NICs, the route to each of theirs."""
    with IPRoute() as netlink:
        return [
            [
                _route(netlink, nic, far.address) if far.family == nic.family else Route("", "")
                for far in theirs.nics
            ]
            for nic in ours.nics
        ]


def subnet_devices(survey: Survey) -> list[str]:
    """For each NIC, the device by which the kernel would answer a neighbour in its subnet."""
    ours = {nic.address for nic in survey.nics}
    with IPRoute() as netlink:
        neighbours = (
            next((a for a in map(str, n.ip.network.hosts()) if a not in ours), "") for n in survey.nics
        )
        return [
            _route(netlink, nic, far).device if far else ""
            for nic, far in zip(survey.nics, neighbours, strict=True)
        ]
