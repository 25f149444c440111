"""Firewalls and address translation. Each is an nftables table of its own."""

import ipaddress
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from mrc.lab._conntrack import Conntrack
from mrc.lab._network import Node
from mrc.lab._settings import check_range

_HOOKS = ("prerouting", "input", "forward", "output", "postrouting")
# Below the ephemeral ports and disjoint, so that a flow keeps neither its own port nor its last.
_REBOUND_PORTS = ("10000-19999", "20000-29999")


def _chain(hook: str, rules: Iterable[str], kind: str = "filter", priority: int = 0) -> str:
    return "\n".join([f"chain {hook} {{ type {kind} hook {hook} priority {priority};", *rules, "}\n"])


def _ranges(ports: Sequence[int]) -> Iterator[str]:
    """nft takes half a minute to load every port one by one."""
    for _, pairs in itertools.groupby(enumerate(ports), lambda pair: pair[1] - pair[0]):
        first, *rest = (port for _, port in pairs)
        yield f"{first}-{rest[-1]}" if rest else str(first)


def firewall_rules(udp: Iterable[int], tcp: Iterable[int], interface: str | None, reject: bool) -> str:
    rules = [
        'iifname "lo" accept' if interface is None else f'iifname != "{interface}" accept',
        "ct state established,related accept",
        "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
    ]
    for protocol, ports in ("udp", sorted(set(udp))), ("tcp", sorted(set(tcp))):
        for port in ports:
            check_range("a port", port, 1, 65535)
        if ports:
            rules.append(f"{protocol} dport {{ {', '.join(_ranges(ports))} }} accept")
    rules.append(f"counter name stopped {'reject' if reject else 'drop'}")
    return _chain("input", rules) + _chain("forward", rules)


def discard_rules(matches: Sequence[str], hook: str) -> str:
    if hook not in _HOOKS:
        raise ValueError(f"a hook is one of {', '.join(_HOOKS)}, not {hook!r}")
    if not matches:
        raise ValueError("say which packets to discard, as in 'udp dport 4971'")
    return _chain(hook, [f"{match} counter name stopped drop" for match in matches])


class _Table:
    """Rules that last until `remove`, or the end of a `with` block."""

    def __init__(self, node: Node, body: str) -> None:
        self._node, self._table = node, f"inet lab{next(node.network.indexes)}"
        self._load(f"table {self._table} {{\n{body}}}")
        self._is_loaded = True

    def _load(self, *lines: str) -> None:
        self._node.run_tool(["nft", "-f", "-"], "\n".join(lines) + "\n")

    def remove(self) -> None:
        """Take the rules away. Removing twice is harmless."""
        if self._is_loaded:
            self._load(f"delete table {self._table}")
            self._is_loaded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Filter(_Table):
    """Rules that stop packets."""

    def __init__(self, node: Node, chains: str) -> None:
        super().__init__(node, "counter stopped { }\n" + chains)
        self._packets = 0

    @property
    def packets(self) -> int:
        """Packets stopped so far."""
        if self._is_loaded:
            listing = self._node.run_tool(["nft", "--json", f"list counter {self._table} stopped"])
            self._packets = json.loads(listing)["nftables"][-1]["counter"]["packets"]
        return self._packets

    def remove(self) -> None:
        self._packets = self.packets
        super().remove()


class Nat(_Table):
    """Masquerading on one interface, for IPv4 and IPv6."""

    def __init__(self, node: Node, outside: str, random_ports: bool) -> None:
        self._outside, self._flags = outside, "fully-random" if random_ports else ""
        self._ports = itertools.cycle(_REBOUND_PORTS)
        leaving = _chain("postrouting", [f'oifname "{outside}" masquerade {self._flags}'], "nat", 100)
        super().__init__(node, leaving + _chain("prerouting", [], "nat", -100))

    def publish(self, port: int, address: str, inner_port: int | None = None) -> None:
        """Forward a TCP and UDP port of the outside to an address inside, as `docker run -p` does."""
        inner_port = port if inner_port is None else inner_port
        for each in port, inner_port:
            check_range("a port", each, 1, 65535)
        arriving = (
            f'iifname "{self._outside}" fib daddr type local meta l4proto {{ tcp, udp }} th dport {port}'
        )
        self._load(f"add rule {self._table} prerouting {arriving} dnat {_to(address)}:{inner_port}")

    def rebind(self, address: str | None = None) -> None:
        """Forget every flow, and give each another port from now on. `address` is a new outside address."""
        how = "masquerade to " if address is None else f"snat {_to(address)}"
        leaving = f'add rule {self._table} postrouting oifname "{self._outside}"'
        self._load(
            f"flush chain {self._table} postrouting",
            f"{leaving} meta l4proto {{ tcp, udp }} {how}:{next(self._ports)} {self._flags}",
            f"{leaving} masquerade {self._flags}",
        )
        Conntrack(self._node).flush()


def _to(address: str) -> str:
    parsed = ipaddress.ip_address(address)
    return f"ip to {parsed}" if parsed.version == 4 else f"ip6 to [{parsed}]"
