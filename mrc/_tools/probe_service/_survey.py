"""One host's interfaces, settings and routes. Nothing here sends a packet or changes anything."""

import contextlib
import ctypes
import fcntl
import functools
import ipaddress
import os
import re
import socket
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.ethtool.ioctl import IoctlEthtool, NoSuchDevice, NotSupportedError

from mrc import Endpoint
from mrc._tools.internals import usable_addresses
from mrc._tools.probe_service._firewall import MAX_CHAINS, Chain, read_chains
from mrc._util.text import printable

MAX_NICS = 32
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
_IFF_UP, _IFF_LOOPBACK, _IFF_LOWER_UP = 0x1, 0x8, 0x10000
_RTM_F_FIB_MATCH, _NUD_REACHABLE, _NUD_INCOMPLETE, _NUD_FAILED = 0x2000, 0x2, 0x1, 0x20
_SIOCETHTOOL, _ETHTOOL_GSET, _ETHTOOL_GDRVINFO = 0x8946, 1, 3
_LEGAL_NAME = re.compile(rb"[^\s/:\0]{1,15}")
_NFT_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)


@dataclass(frozen=True)
class Nic:
    """One address of an interface. `offloads_off` lists only those that could be turned on."""

    spelling: str  # the name's bytes in hexadecimal, since they need not be text
    device: int
    address: str
    prefix: int
    mtu: int
    up: bool = True
    carrier: bool = True
    rp_filter: int = 0
    arp_ignore: int = 0
    arp_announce: int = 0
    arp_filter: int = 0
    offloads_off: list[str] = field(default_factory=list)
    hosted: bool = False  # the whole host's, and reached through its uplinks
    in_vrf: bool = False
    vlan: int = 0
    driver: str = ""
    speed: int = 0  # bits per second, if known
    frame_errors: int = 0

    @property
    def raw_name(self) -> str:
        return os.fsdecode(bytes.fromhex(self.spelling))

    @property
    def name(self) -> str:
        return printable(self.raw_name)

    @functools.cached_property
    def ip(self) -> ipaddress.IPv4Interface | ipaddress.IPv6Interface:
        return ipaddress.ip_interface(f"{self.address}/{self.prefix}")

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.address else socket.AF_INET

    @property
    def is_link_local(self) -> bool:
        return self.ip.version == 6 and self.ip.is_link_local


@dataclass(frozen=True)
class Survey:
    """The buffers are the largest that a socket is granted, up to `WANTED_BUFFER`."""

    nics: list[Nic]
    receive_buffer: int
    send_buffer: int
    chains: list[Chain]
    neighbour_limit: int = 0  # hidden in a container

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
            if not _LEGAL_NAME.fullmatch(bytes.fromhex(nic.spelling)):
                raise ValueError(f"{nic.name!r} is not an interface's name")
            if not set(nic.offloads_off) <= set(OFFLOADS.values()):
                raise ValueError(f"{nic.name} has an unknown offload")
        for name in (name for chain in self.chains for name in (chain.family, chain.table, chain.name)):
            if not _NFT_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a plain name")


@dataclass(frozen=True)
class Route:
    """From one NIC to a peer's address.

    `gateway` is "", "default" or "specific" for the route through that NIC. `device` is the one that the
    kernel picks when left to itself, which is what rp_filter goes by.
    """

    gateway: str = ""
    device: int = 0
    mtu: int = 0  # of that device, for an address of the whole host


def _number(*paths: Path) -> int:
    """The greatest, as the kernel takes it of an interface's setting and that of `all`."""
    values = [0]
    for path in paths:
        with contextlib.suppress(OSError):
            values.append(int(path.read_text()))
    return max(values)


def _offloads_off(interface: str) -> list[str]:
    if not interface.isprintable():  # pyroute2 takes only text
        return []
    ethtool = IoctlEthtool(interface)
    try:
        features = {name: (active, changeable) for name, active, changeable, *_ in ethtool.get_features()}
    except (OSError, NoSuchDevice, NotSupportedError):
        return []
    finally:
        ethtool.sock.close()
    return list(dict.fromkeys(flag for name, flag in OFFLOADS.items() if features.get(name) == (False, True)))


def _ethtool(interface: str, command: int) -> bytes:
    """Zeros if the device has no answer."""
    answer = ctypes.create_string_buffer(struct.pack("I", command), 256)
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as asker:
        fcntl.ioctl(
            asker, _SIOCETHTOOL, struct.pack("16sP16x", os.fsencode(interface), ctypes.addressof(answer))
        )
    return answer.raw


def _speed(interface: str) -> int:
    low, high = struct.unpack_from("12xH14xH", _ethtool(interface, _ETHTOOL_GSET))
    return 0 if low == 0xFFFF else int(high << 16 | low) * 10**6


def _granted(option: int) -> int:
    """Asked of a socket, because the sysctls are hidden in some containers. The kernel reports double."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as trial:
        trial.setsockopt(socket.SOL_SOCKET, option, WANTED_BUFFER)
        return trial.getsockopt(socket.SOL_SOCKET, option) // 2


def _frame_errors(link: Any) -> int:
    counts = link.get_attr("IFLA_STATS64")
    return int(counts["rx_crc_errors"] + counts["rx_frame_errors"]) if counts else 0


def _device(link: Any) -> dict[str, Any]:
    """The fields that all of an interface's addresses share."""
    name, flags, kind = socket.if_indextoname(link["index"]), link["flags"], link.get(("linkinfo", "kind"))
    settings = Path("/proc/sys/net/ipv4/conf")
    holds_addresses = bool(flags & _IFF_LOOPBACK) or kind == "dummy"
    return {
        "spelling": os.fsencode(name).hex(),
        "device": link["index"],
        "mtu": link.get("mtu"),
        "up": bool(flags & _IFF_UP),
        "carrier": bool(flags & _IFF_LOWER_UP),
        **{
            key: _number(settings / "all" / key, settings / name / key)
            for key in ("rp_filter", "arp_ignore", "arp_announce", "arp_filter")
        },
        "offloads_off": [] if holds_addresses else _offloads_off(name),
        "hosted": holds_addresses,
        "in_vrf": link.get(("linkinfo", "slave_kind")) == "vrf",
        "vlan": link.get(("linkinfo", "data", "vlan_id")) if kind == "vlan" else 0,
        "driver": _ethtool(name, _ETHTOOL_GDRVINFO)[4:36].rstrip(b"\0").decode(errors="replace"),
        "speed": _speed(name),
        "frame_errors": _frame_errors(link),
    }


def _is_idle_bridge(netlink: Any, link: Any) -> bool:
    """Such as docker0 or virbr0 without guests. One that has a NIC for a port has lost its uplink."""
    if link.get(("linkinfo", "kind")) != "bridge" or link["flags"] & _IFF_LOWER_UP:
        return False
    ports = netlink.get_links(master=link["index"])
    return all(port.get(("linkinfo", "kind")) in ("tun", "dummy") for port in ports)


def take_survey(endpoint: Endpoint, loopback: bool = False, in_use: str = "") -> Survey:
    """Of the addresses that the endpoint may use: those on loopback, or all the others.

    `in_use` is one more, which the endpoint need not list if its interface has many.
    """
    with IPRoute() as netlink:
        prefixes = {
            (entry["index"], entry.get("local") or entry.get("address")): entry["prefixlen"]
            for entry in netlink.get_addr()
        }
        usable = [(device, str(address)) for device, address in usable_addresses(endpoint)]
        if all(address != in_use for _, address in usable):
            usable[:0] = [key for key in prefixes if key[1] == in_use][:1]
        links = {device: netlink.link("get", index=device)[0] for device in dict(usable)}
        idle = {device for device, link in links.items() if _is_idle_bridge(netlink, link)}
    nics, devices = [], functools.cache(lambda device: _device(links[device]))
    for device, address in usable:
        is_loopback = ipaddress.ip_address(address).is_loopback
        prefix = prefixes.get((device, address), 8 if is_loopback else None)
        if prefix is not None and is_loopback == loopback and device not in idle:
            nic = Nic(address=address, prefix=prefix, **devices(device))
            nics.append(replace(nic, hosted=False) if loopback else nic)
    chains = [c for c in read_chains() if _NFT_NAME.fullmatch(c.table) and _NFT_NAME.fullmatch(c.name)]
    limit = _number(Path("/proc/sys/net/ipv4/neigh/default/gc_thresh3"))
    return Survey(nics, _granted(socket.SO_RCVBUF), _granted(socket.SO_SNDBUF), chains, limit)


@dataclass(frozen=True)
class Aftermath:
    """For each NIC of a survey: its frame errors since, and whether a neighbour has lately answered on it."""

    frame_errors: list[int] = field(default_factory=list)
    has_neighbour: list[bool] = field(default_factory=list)


def look_again(survey: Survey) -> Aftermath:
    counts = {}
    with IPRoute() as netlink:
        for device in {nic.device for nic in survey.nics}:
            with contextlib.suppress(NetlinkError):
                counts[device] = _frame_errors(netlink.link("get", index=device)[0])
        answered = {entry["ifindex"] for entry in netlink.get_neighbours() if entry["state"] & _NUD_REACHABLE}
    return Aftermath(
        [max(counts.get(nic.device, 0) - nic.frame_errors, 0) for nic in survey.nics],
        [bool(answered) if nic.hosted else nic.device in answered for nic in survey.nics],
    )


def silent_neighbour(address: str) -> tuple[str, str] | None:
    """The next hop to `address` and its interface, if it was asked for and has not answered."""
    with IPRoute() as netlink, contextlib.suppress(NetlinkError, OSError):
        route = netlink.route("get", dst=address)[0]
        hop, device = route.get_attr("RTA_GATEWAY") or address, route.get_attr("RTA_OIF")
        entries = netlink.get_neighbours(dst=hop, ifindex=device)
        if any(entry["state"] & (_NUD_INCOMPLETE | _NUD_FAILED) for entry in entries):
            return hop, socket.if_indextoname(device)
    return None


def _route(netlink: Any, nic: Nic, address: str) -> Route:
    far = ipaddress.ip_address(address)
    if far.version != nic.ip.version or nic.is_link_local or (far.version == 6 and far.is_link_local):
        return Route()
    gateway, device = "", 0
    with contextlib.suppress(NetlinkError, OSError):
        device = netlink.route("get", dst=address, src=nic.address)[0].get_attr("RTA_OIF") or 0
    # With a source address, IPv6 takes the device as a mere preference.
    way: dict[str, Any] = {} if nic.hosted else {"oif": nic.device}
    way |= {"src": nic.address} if far.version == 4 or nic.hosted or device == nic.device else {}
    with contextlib.suppress(NetlinkError, OSError):
        (entry,) = netlink.route("get", dst=address, flags=_RTM_F_FIB_MATCH, **way)
        if any(entry.get_attr(name) for name in ("RTA_GATEWAY", "RTA_VIA", "RTA_MULTIPATH")):
            gateway = "specific" if entry["dst_len"] else "default"
    mtu = netlink.link("get", index=device)[0].get("mtu") if nic.hosted and device else 0
    return Route(gateway, device, mtu)


def find_routes(ours: Survey, addresses: list[str]) -> list[list[Route]]:
    """For each of our NICs, the route to each address."""
    with IPRoute() as netlink:
        return [[_route(netlink, nic, address) for address in addresses] for nic in ours.nics]


def subnet_devices(survey: Survey) -> list[int]:
    """For each NIC, the device by which the kernel would answer a neighbour in its subnet."""
    ours = {nic.address for nic in survey.nics}
    with IPRoute() as netlink:
        neighbours = (
            next((a for a in map(str, n.ip.network.hosts()) if a not in ours), "") for n in survey.nics
        )
        return [
            _route(netlink, nic, far).device if far else 0
            for nic, far in zip(survey.nics, neighbours, strict=True)
        ]
