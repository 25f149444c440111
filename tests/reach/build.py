"""Realises a set-up in the lab."""

import contextlib

from mrc.lab import LabError, Topology
from tests.reach.setups import End


def available_drivers():
    """Those of `draw`'s optional drivers that this kernel has."""
    found = []
    with Topology() as topology:
        host = topology.host("trial")
        for driver, options in ("bond", ""), ("vrf", "table 1"):
            with contextlib.suppress(LabError):
                host.ip(f"link add {driver}9 type {driver} {options}")
                found.append(driver)
    return tuple(found)


def cut(nic, cable, how):
    """Apply one of CUTS to a NIC's cable."""
    if how in ("unplug", "down"):
        return cable.unplug() if how == "unplug" else nic.down()
    return (nic if how == "silent" else getattr(nic, how)).black_hole()


class Built(Topology):
    """`machines` has the hosts by name, and `nics` and `cables` are by (machine, interface)."""

    def __init__(self, setup):
        super().__init__()
        self.setup, self.machines, self.nics, self.cables = setup, {}, {}, {}
        try:
            self._build()
        except BaseException:
            self.close()
            raise

    def _build(self):
        for name, machine in self.setup.machines.items():
            self.machines[name] = (self.router if machine.forwards else self.host)(name)
        switches = dict.fromkeys(wire.far for wire in self.setup.wires if isinstance(wire.far, str))
        switches = {name: self.switch(name) for name in switches}
        cables = [self._lay(wire, switches) for wire in self.setup.wires]
        for name, machine in self.setup.machines.items():
            self._configure(name, machine)
        for wire, cable in zip(self.setup.wires, cables, strict=True):
            if wire.hole:
                cable.mtu_black_hole(wire.hole)
            if wire.broken:
                cut(cable.nics[0], cable, wire.broken)

    def _lay(self, wire, switches):
        near, far = wire.near, wire.far
        if isinstance(far, End):
            ends, options = (near, far), {"name": (near.interface, far.interface), "mtu": (near.mtu, far.mtu)}
            other, addresses = self.machines[far.machine], far.addresses
        else:
            ends, options = (near,), {"name": near.interface, "mtu": near.mtu}
            other, addresses = switches[far], ()
        cable = self.cable(self.machines[near.machine], other, near.addresses, addresses, **options)
        for end, nic in zip(ends, cable.nics, strict=True):
            self.nics[end.machine, end.interface], self.cables[end.machine, end.interface] = nic, cable
        return cable

    def _configure(self, name, machine):
        host = self.machines[name]
        host.sysctl(machine.sysctls)
        with contextlib.suppress(OSError):  # Linux 6.11 lets a seed's flows take the same ways every time.
            host.sysctl({"ipv4/fib_multipath_hash_seed": self.setup.seed + 1})
        # A batch takes no options, and an IPv6 rule needs one.
        rules = [command.removeprefix("-6 ") for command in machine.commands if command.startswith("-6 ")]
        if plain := [command for command in machine.commands if not command.startswith("-6 ")]:
            host.ip(*plain)
        if rules:
            host.ip(*rules, ipv6=True)
        if wall := machine.firewall:
            on = self.nics[name, wall.on] if wall.on else None
            host.firewall(udp=wall.udp, tcp=wall.tcp, on=on, reject=wall.reject)
        if machine.nat:
            nat = host.masquerade(self.nics[name, machine.nat.outside], random_ports=machine.nat.random_ports)
            for published in machine.nat.published:
                nat.publish(*published)
        if machine.discards:
            host.discard(*machine.discards)
        if machine.mss:
            clamp = f"tcp flags & syn == syn tcp option maxseg size set {machine.mss}"
            host.nft(
                f"table inet clamp {{ chain forward {{ type filter hook forward priority 0; {clamp}; }}; }}"
            )
