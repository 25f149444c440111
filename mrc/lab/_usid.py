"""Two-tier planes of dumb switches: each pops its SRv6 uSID and sends the packet where the next one says."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv6Network
from typing import TYPE_CHECKING

from mrc._profile import BLOCK_BITS, USID_BITS, locator
from mrc.lab._fabric import Fabric, Plane, Site
from mrc.lab._namespace import LabUnavailable
from mrc.lab._network import Node, Port
from mrc.lab._settings import check_range
from mrc.lab._spine import Spine

if TYPE_CHECKING:
    from mrc.lab._host import Host
    from mrc.lab._lab import Lab

_BLOCK = IPv6Network("fcbb:bb00::/32")
_GATEWAY = "fe80::1"  # the far end of every cable, by a fixed neighbour entry


def _usid(name: str) -> int:
    """Readable in a capture: h2 is f002, p1/l3 is 1103 and p1/s3 is 2103."""
    plane, _, node = name.rpartition("/")
    return {"h": 0xF000, "l": 0x1000, "s": 0x2000}[node[0]] | int(plane[1:] or 0) << 8 | int(node[1:])


def _shift_own_usid(port: Port) -> None:
    own = locator(_BLOCK, _usid(port.node.name))
    try:
        port.node.netlink.add_usid_shift(str(own), port.index, BLOCK_BITS, USID_BITS)
    except OSError as error:
        raise LabUnavailable(
            f"a uSID fabric needs Linux 6.1 or later with CONFIG_IPV6_SEG6_LWTUNNEL ({error.strerror})"
        ) from None


def _lead_to_far_end(port: Port) -> None:
    port.keep_neighbour(_GATEWAY, port.peer.mac)
    port.keep_route(str(locator(_BLOCK, _usid(port.peer.node.name))), _GATEWAY)


@dataclass(frozen=True)
class UsidFabric(Fabric):
    """Leaves and spines as in `LeafSpine`, but a switch knows only its neighbours: no ECMP, no host prefixes.

    Hosts reach each other, over IPv6, once `mrc ctl apply` has run on each with its `controller_file`.
    """

    leaves: int = 2
    spines: int = 4

    def __post_init__(self) -> None:
        check_range("leaves", self.leaves, 1, 16)
        check_range("spines", self.spines, 1, 16)

    def _leaf_of(self, host: int, hosts: int) -> int:
        return host * self.leaves // hosts

    def _build(self, site: Site) -> Plane:
        spines = [site.add_switch(f"s{number}") for number in range(self.spines)]
        leaves = [site.add_switch(f"l{number}") for number in range(self.leaves)]
        for switch in *spines, *leaves:
            switch.configure({"ipv6/conf/all/forwarding": 1})
        # The shifting route needs a device, and must outlive any one cable.
        anchors = [switch.add_bridge(site.mtu) for switch in (*spines, *leaves)]
        for number, host in enumerate(site.hosts):
            leaf = self._leaf_of(number, len(site.hosts))
            port = site.attach(host, leaves[leaf], *site.addresses(leaf, number + 1))._port
            port.keep_neighbour(_GATEWAY, port.peer.mac)
            _lead_to_far_end(port.peer)
        downlinks = [[self._cable(site, leaf, spine) for leaf in leaves] for spine in spines]
        site.network.start()
        for anchor in anchors:
            anchor.set_up()
            _shift_own_usid(anchor)
        return Plane(site, [Spine(ports) for ports in downlinks])

    def _cable(self, site: Site, leaf: Node, spine: Node) -> Port:
        uplink, downlink = Port(leaf, spine.name.partition("/")[2]), Port(spine, leaf.name.partition("/")[2])
        site.network.cable(uplink, downlink, site.mtu)
        for port in uplink, downlink:
            site.shape(port, site.rate)
            _lead_to_far_end(port)
        return downlink

    def _fabric_table(self, plane: Plane, hosts: Sequence["Host"], own: int) -> list[str]:
        def leaf(host: int) -> str:
            return f"{plane.name}/l{self._leaf_of(host, len(hosts))}"

        template = [leaf(own), [f"{plane.name}/s{number}" for number in range(self.spines)]]
        peers = [
            f'    {{node = "{host.name}", address = "{plane.nics[n].ipv6}", tail = ["{leaf(n)}"]}},'
            for n, host in enumerate(hosts)
            if n != own
        ]
        return [
            "\n[[srv6.fabric]]",
            f'interface = "{plane.nics[own].interface}"',
            f'via = "{_GATEWAY}"',
            f"template = {json.dumps(template)}",
            *("peers = [", *peers, "]"),
        ]

    def controller_file(self, lab: "Lab", host: "Host") -> str:
        """The text for `mrc ctl apply` and `Endpoint(profile=...)` on a host: an EV per plane and spine."""
        switches = [*(f"l{n}" for n in range(self.leaves)), *(f"s{n}" for n in range(self.spines))]
        names = [each.name for each in lab.hosts] + [f"{p.name}/{s}" for p in lab.planes for s in switches]
        lines = [
            "version = 1",
            *(f'\n[[plane]]\ninterface = "{nic.interface}"' for nic in host.nics),
            '\n[profile]\nmode = "generated"\nformat = "srv6"',
            f'\n[srv6]\nblock = "{_BLOCK}"\nnode = "{host.name}"',
            "\n[srv6.usids]",
            *(f'"{name}" = {_usid(name):#x}' for name in names),
        ]
        for plane in lab.planes:
            lines += self._fabric_table(plane, lab.hosts, lab.hosts.index(host))
        return "\n".join(lines) + "\n"
