"""The things that the controller makes. Each reads as `ip` or `sysctl` would show it."""

from dataclasses import dataclass
from ipaddress import IPv6Address

from mrc._profile import IPAddress, IPInterface, IPNetwork

MAIN_TABLE = 254


@dataclass(frozen=True)
class Vlan:
    device: str
    parent: str
    id: int

    def __str__(self) -> str:
        return f"vlan {self.device} id {self.id} on {self.parent}"


@dataclass(frozen=True)
class Setting:
    device: str
    name: str  # "mtu", "up", or an IPv4 sysctl of the device
    value: int

    def __str__(self) -> str:
        return f"setting {self.name}={self.value} on {self.device}"


@dataclass(frozen=True)
class Address:
    device: str
    address: IPInterface

    def __str__(self) -> str:
        return f"address {self.address} dev {self.device}"


@dataclass(frozen=True)
class Route:
    table: int
    to: IPNetwork
    device: str | None  # None makes the destination unreachable
    metric: int = 1024
    via: IPAddress | None = None
    local: bool = False
    program: IPv6Address | None = None  # encapsulates, with this outer destination
    inner_table: int | None = None  # decapsulates, and looks the inner packet up there

    def __str__(self) -> str:
        parts = [
            "route",
            "local" if self.local else "" if self.device else "unreachable",
            str(self.to),
            f"encap seg6 mode encap.red segs {self.program}" if self.program else "",
            f"encap seg6local action End.DT6 table {self.inner_table}" if self.inner_table else "",
            f"via {self.via}" if self.via else "",
            f"dev {self.device}" if self.device else "",
            f"metric {self.metric}" if self.table == MAIN_TABLE else f"table {self.table}",
        ]
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Rule:
    version: int  # of IP
    priority: int
    table: int
    source: IPAddress | None = None
    device: str | None = None
    ports: tuple[int, int] | None = None  # this host's own UDP packets, by first and last source port

    def __str__(self) -> str:
        parts = [
            f"rule IPv{self.version} {self.priority}:",
            f"from {self.source}" if self.source else "",
            f"oif {self.device}" if self.device else "",
            "iif lo ipproto udp sport {}-{}".format(*self.ports) if self.ports else "",
            f"lookup {self.table}",
        ]
        return " ".join(filter(None, parts))


Item = Vlan | Setting | Address | Route | Rule
