"""Reads and changes the network of the calling thread's namespace, through pyroute2.

Routes, rules and VLANs carry the controller's mark in the kernel itself, set as they are made.
"""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError, netlink
from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.fibmsg import FR_ACT_TO_TBL, fibmsg
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, IFA_F_TEMPORARY
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP
from pyroute2.netlink.rtnl.rtmsg import LWTUNNEL_ENCAP_SEG6, LWTUNNEL_ENCAP_SEG6_LOCAL, rtmsg

from mrc._tools.netlink._items import Address, Route, Rule, Setting, Vlan

PROTOCOL = 77  # `ip route show table all proto 77`
GROUP = 4971  # `ip link show group 4971`

_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_UNICAST, _LOCAL, _UNREACHABLE = 1, 2, 7
_UNIVERSE, _LINK = 0, 253
_ENCAP_REDUCED, _END_DT6 = 3, 7


class _RouteMessage(netlink.nlmsg):  # type: ignore[misc]
    """Takes its encapsulation as bytes: pyroute2's own message has no reduced mode."""

    prefix, fields = rtmsg.prefix, rtmsg.fields
    nla_map = (
        (1, "RTA_DST", "target"),
        (4, "RTA_OIF", "uint32"),
        (5, "RTA_GATEWAY", "target"),
        (6, "RTA_PRIORITY", "uint32"),
        (15, "RTA_TABLE", "uint32"),
        (21, "RTA_ENCAP_TYPE", "uint16"),
        (22, "RTA_ENCAP", "cdata"),
    )


@dataclass(frozen=True)
class Link:
    index: int
    mtu: int
    up: bool
    vlan: Vlan | None
    marked: bool


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        detail = error.args[1] if len(error.args) > 1 else None
        raise OSError(error.code, detail or os.strerror(error.code)) from None


def _sysctl(device: str, name: str) -> Path:
    return Path("/proc/sys/net/ipv4/conf", device, name)


def _encapsulation(route: Route) -> dict[str, Any]:
    if route.program:
        # With one segment the kernel leaves this routing header out of the packets.
        header = struct.pack("=HHi8B", 32, 1, _ENCAP_REDUCED, 0, 2, 4, 0, 0, 0, 0, 0)
        return {"encap_type": LWTUNNEL_ENCAP_SEG6, "encap": header + route.program.packed}
    if route.inner_table:
        action = struct.pack("=HHIHHI", 8, 1, _END_DT6, 8, 3, route.inner_table)
        return {"encap_type": LWTUNNEL_ENCAP_SEG6_LOCAL, "encap": action}
    return {}


def _read_route(message: Any, names: dict[int, str]) -> Route:
    anywhere = "0.0.0.0" if message["family"] == socket.AF_INET else "::"
    kind, encap, via = (message.get(key) for key in ("encap_type", "encap", "gateway"))
    return Route(
        table=message.get_attr("RTA_TABLE"),
        to=ip_network((message.get("dst") or anywhere, message["dst_len"])),
        device=None if message["type"] == _UNREACHABLE else names.get(message.get("oif")),
        metric=message.get("priority") or 0,
        via=ip_address(via) if via else None,
        local=message["type"] == _LOCAL,
        program=(
            IPv6Address(encap.get_attr("SEG6_IPTUNNEL_SRH")["segs"][0])
            if kind == LWTUNNEL_ENCAP_SEG6
            else None
        ),
        inner_table=(encap.get_attr("SEG6_LOCAL_TABLE") if kind == LWTUNNEL_ENCAP_SEG6_LOCAL else None),
    )


def _read_rule(message: Any) -> Rule:
    source, ports = message.get_attr("FRA_SRC"), message.get_attr("FRA_SPORT_RANGE")
    first, _, last = (ports or "").partition(":")
    return Rule(
        version=4 if message["family"] == socket.AF_INET else 6,
        priority=message.get_attr("FRA_PRIORITY") or 0,
        table=message.get_attr("FRA_TABLE"),
        source=ip_address(source) if source else None,
        device=message.get_attr("FRA_OIFNAME"),
        ports=(int(first), int(last)) if ports else None,
    )


class Kernel:
    """A picture of the network as of `refresh`, and the means to change it. Failures are OSErrors."""

    def __init__(self, route_socket: IPRoute) -> None:
        self._netlink = route_socket
        self.links: dict[str, Link] = {}
        self.addresses: list[Address] = []  # only those that a plane could use
        self.routing: list[Route | Rule] = []  # only the controller's
        self.foreign_tables: set[int] = set()
        self.refresh()

    @classmethod
    @contextlib.contextmanager
    def open(cls) -> Iterator["Kernel"]:
        with IPRoute(ext_ack=True, groups=0) as route_socket:
            route_socket.status["nlm_generator"] = False  # nlm_request reads this, and IPRoute omits it
            yield cls(route_socket)

    def _read_links(self) -> dict[int, str]:
        messages = list(self._netlink.get_links())
        names = {message["index"]: message.get("ifname") for message in messages}
        self.links = {}
        for message in messages:
            name, vlan = message.get("ifname"), None
            if message.get(("linkinfo", "kind")) == "vlan":
                elsewhere = message.get_attr("IFLA_LINK_NETNSID") is not None
                parent = "another namespace" if elsewhere else names[message.get("link")]
                vlan = Vlan(name, parent, message.get(("linkinfo", "data", "vlan_id")))
            up, marked = bool(message["flags"] & IFF_UP), message.get("group") == GROUP
            self.links[name] = Link(message["index"], message.get("mtu"), up, vlan, marked)
        return names

    def _read_addresses(self, names: dict[int, str]) -> None:
        self.addresses = []
        for message in self._netlink.get_addr():
            if message["family"] in _FAMILIES.values() and message["index"] in names:
                address = ip_interface((message.get("local") or message.get("address"), message["prefixlen"]))
                fleeting = address.version == 6 and message["flags"] & IFA_F_TEMPORARY
                if message["scope"] == _UNIVERSE and not fleeting:
                    self.addresses.append(Address(names[message["index"]], address))

    def refresh_devices(self) -> None:
        """The cheap part of `refresh`: links and addresses."""
        with _as_os_error():
            self._read_addresses(self._read_links())

    def refresh(self) -> None:
        self.refresh_devices()
        names = {link.index: name for name, link in self.links.items()}
        with _as_os_error():
            self.routing, self.foreign_tables = [], set()
            for family in _FAMILIES.values():
                for message in self._netlink.get_routes(family=family):
                    if message["proto"] == PROTOCOL:
                        self.routing.append(_read_route(message, names))
                    else:
                        self.foreign_tables.add(message.get_attr("RTA_TABLE"))
                for message in self._netlink.get_rules(family=family):
                    if message.get_attr("FRA_PROTOCOL") == PROTOCOL:
                        self.routing.append(_read_rule(message))
                    else:
                        self.foreign_tables.add(message.get_attr("FRA_TABLE"))

    def value(self, device: str, name: str) -> int | None:
        """A setting, or None if there is no such device."""
        link = self.links.get(device)
        if link is None:
            return None
        if name in ("mtu", "up"):
            return link.mtu if name == "mtu" else int(link.up)
        return int(_sysctl(device, name).read_text())

    def _index(self, device: str) -> int:
        if device not in self.links:
            raise OSError(errno.ENODEV, f"{device} has gone")
        return self.links[device].index

    def set(self, setting: Setting) -> None:
        with _as_os_error():
            if setting.name == "mtu":
                self._netlink.link("set", index=self._index(setting.device), mtu=setting.value)
            elif setting.name == "up":
                state = "up" if setting.value else "down"
                self._netlink.link("set", index=self._index(setting.device), state=state)
            else:
                _sysctl(setting.device, setting.name).write_text(str(setting.value))

    def change(self, item: Vlan | Address | Route | Rule, add: bool) -> None:
        with _as_os_error():
            if isinstance(item, Vlan):
                self._change_vlan(item, add)
            elif isinstance(item, Address):
                self._change_address(item, add)
            elif isinstance(item, Route):
                self._change_route(item, add)
            else:
                self._change_rule(item, add)

    def _change_vlan(self, vlan: Vlan, add: bool) -> None:
        if add:
            parent = self._index(vlan.parent)
            self._netlink.link(
                "add", ifname=vlan.device, kind="vlan", link=parent, vlan_id=vlan.id, group=GROUP
            )
        else:
            self._netlink.link("del", index=self._index(vlan.device))
        self._read_links()

    def _change_address(self, item: Address, add: bool) -> None:
        address = item.address
        fields = {"address": str(address.ip), "prefixlen": address.network.prefixlen}
        with contextlib.ExitStack() as undo:
            # Linux deletes a subnet's later IPv4 addresses along with the first, unless told to promote them.
            sharing = sum(
                (each.device, each.address.network) == (item.device, address.network)
                for each in self.addresses
            )
            if not add and address.version == 4 and sharing > 1:
                before = self.value(item.device, "promote_secondaries") or 0
                self.set(Setting(item.device, "promote_secondaries", 1))
                undo.callback(self.set, Setting(item.device, "promote_secondaries", before))
            # Without duplicate detection the address works as soon as the command returns.
            flags = IFA_F_NODAD if address.version == 6 else 0
            self._netlink.addr("add" if add else "del", index=self._index(item.device), flags=flags, **fields)

    def _request(self, message: Any, kind: int, add: bool, attributes: dict[str, Any]) -> None:
        message["attrs"] = [
            [message.name2nla(name), value] for name, value in attributes.items() if value is not None
        ]
        flags = netlink.NLM_F_CREATE | netlink.NLM_F_EXCL if add else 0
        self._netlink.nlm_request(message, kind, netlink.NLM_F_REQUEST | netlink.NLM_F_ACK | flags)

    def _change_route(self, route: Route, add: bool) -> None:
        message = _RouteMessage()
        message.update(
            family=_FAMILIES[route.to.version],
            dst_len=route.to.prefixlen,
            proto=PROTOCOL,
            scope=_LINK if route.to.version == 4 and route.device and not route.via else _UNIVERSE,
            type=_LOCAL if route.local else _UNICAST if route.device else _UNREACHABLE,
        )
        attributes = {
            "table": route.table,
            "dst": str(route.to.network_address),
            "priority": route.metric,
            "oif": route.device and self._index(route.device),
            "gateway": route.via and str(route.via),
            **(_encapsulation(route) if add else {}),
        }
        self._request(message, rtnl.RTM_NEWROUTE if add else rtnl.RTM_DELROUTE, add, attributes)

    def _change_rule(self, rule: Rule, add: bool) -> None:
        message = fibmsg()
        message.update(
            family=_FAMILIES[rule.version],
            src_len=rule.source.max_prefixlen if rule.source else 0,
            action=FR_ACT_TO_TBL,
        )
        attributes = {
            "table": rule.table,
            "priority": rule.priority,
            "protocol": PROTOCOL,
            "src": rule.source and str(rule.source),
            "oifname": rule.device,
        }
        if rule.ports:
            ports = "{}:{}".format(*rule.ports)
            attributes.update(iifname="lo", ip_proto=int(socket.IPPROTO_UDP), sport_range=ports)
        self._request(message, rtnl.RTM_NEWRULE if add else rtnl.RTM_DELRULE, add, attributes)
