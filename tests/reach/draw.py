"""Draws set-ups from a seed. Nothing here knows what will work: the oracle measures that.

Hosts a and b are joined by a routed network, by rails, or by both. In addresses, the third number is the
segment's, and the last is 1 for a router, from 10 for a and from 20 for b.
"""

import random

from tests.reach.setups import CUTS, PINNED_PORT, PORT, Dial, End, Firewall, Machine, Setup, Translation, Wire

_FIRST = {"a": 10, "b": 20}
_NAMES = ("eth{}", "ens{}f0", "enp{}s0np1", "rail{}")
_MARKED = {
    "drops-ecn": ["ip ecn != not-ect", "ip6 ecn != not-ect"],
    "drops-dscp": ["ip dscp != 0", "ip6 dscp != 0"],
}


def _address(family, segment, number):
    return f"10.0.{segment}.{number}" if family == 4 else f"fd00:{segment}::{number}"


def _addresses(families, segment, number):
    return [f"{_address(family, segment, number)}/{24 if family == 4 else 64}" for family in families]


def _subnet(family, segment):
    return f"10.0.{segment}.0/24" if family == 4 else f"fd00:{segment}::/64"


def _everywhere(family):
    return "0.0.0.0/0" if family == 4 else "::/0"


def _bare(addresses):
    return [address.partition("/")[0] for address in addresses]


def draw(seed, drivers=()):
    """`drivers` may name "bond" and "vrf". They change only the rails that get one."""
    return _Drawing(seed, drivers).setup


class _Drawing:
    def __init__(self, seed, drivers):
        self.random, self.drivers = random.Random(seed), drivers
        self.setup = Setup(seed, machines={"a": Machine(), "b": Machine()})
        self.machines = self.setup.machines
        self.segments = self.tables = 0
        self.naming = {host: self.pick(*_NAMES) for host in "ab"}
        self.families = self.pick((4,), (4,), (6,), (4, 6))
        self.note("+".join(f"v{family}" for family in self.families))

        is_routed = self.chance(0.6)
        if is_routed:
            self.routed_network()
        for _ in range(self.pick(0, 0, 0, 1, 2) if is_routed else self.pick(1, 2, 2, 3, 4)):
            self.pick(self.direct_rail, self.direct_rail, self.shared_subnet, self.routed_rail)()
        for host in "ab":
            self.settings(host)
        self.firewalls()
        self.clutter()
        self.break_a_wire()
        self.random.shuffle(self.setup.dials)
        self.setup.cut, self.setup.victim = self.pick(*CUTS), self.random.randrange(840)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share, trait=None):
        if (happens := self.random.random() < share) and trait:
            self.note(trait)
        return happens

    def note(self, trait):
        if trait not in self.setup.traits:
            self.setup.traits.append(trait)

    def segment(self):
        self.segments += 1
        return self.segments

    def table(self):
        self.tables += 1
        return 100 + self.tables

    def ip(self, machine, *commands):
        self.machines[machine].commands += commands

    def router(self, name):
        self.machines[name] = Machine(forwards=True)
        if self.chance(0.5):
            self.ignore_dead_links(name)
        return name

    def ignore_dead_links(self, machine):
        for family in 4, 6:
            self.machines[machine].sysctls[f"ipv{family}/conf/all/ignore_routes_with_linkdown"] = 1

    def mtus(self):
        """For the two ends of a segment."""
        if self.chance(0.1, "mtu-mismatch"):
            return self.random.sample((1280, 1500, 4200, 9000), 2)
        return [self.pick(1500, 1500, 9000, 1450)] * 2

    def end(self, machine, addresses, mtu):
        """The next NIC of a machine. It must be wired before another is made."""
        name = self.naming.get(machine, "eth{}").format(len(self.setup.ends(machine)))
        if machine in "ab":
            self.machines[machine].devices[name] = _bare(addresses)
        return End(machine, name, addresses, mtu)

    def wire(self, near, far):
        self.setup.wires.append(Wire(near, far))
        return self.setup.wires[-1]

    def offer(self, addresses):
        self.setup.dials += map(Dial, _bare(addresses))

    def source_rules(self, end, families, segment, has_gateway):
        """A table for what comes from this NIC's addresses."""
        table = self.table()
        for family, address in zip(families, _bare(end.addresses), strict=True):
            self.ip(end.machine, f"route add {_subnet(family, segment)} dev {end.interface} table {table}")
            if has_gateway:
                way = f"via {_address(family, segment, 1)} dev {end.interface}"
                self.ip(end.machine, f"route add {_everywhere(family)} {way} table {table}")
            self.ip(end.machine, f"{'-6 ' * (family == 6)}rule add from {address} lookup {table}")

    # Rails

    def rail_families(self):
        return self.pick((4,), (6,)) if self.chance(0.15, "mixed-families") else self.families

    def direct_rail(self):
        segment, families, mtus = self.segment(), self.rail_families(), self.mtus()
        is_link_local = self.chance(0.15, "link-local")
        driver = self.pick("bond", "vrf", None, None)
        ends = []
        for host, mtu in zip("ab", mtus, strict=True):
            # Every link may have the same link-local addresses.
            own = (
                [f"fe80::{_FIRST[host]}/64"] if is_link_local else _addresses(families, segment, _FIRST[host])
            )
            ends.append(self.end(host, own, mtu))
        if self.random.choice((True, False)):
            self.wire(*ends)
        else:
            for end in ends:
                self.wire(end, f"switch{segment}")
        self.note("rail")
        if is_link_local:
            self.setup.dials.append(Dial(f"fe80::{_FIRST['b']}%{ends[0].interface}"))
            return
        self.offer(ends[1].addresses)
        if driver in self.drivers:
            self.note(driver)
            (self.bond if driver == "bond" else self.vrf)(ends, segment)

    def bond(self, ends, segment):
        """Each end gets a twin, on one switch."""
        self.setup.wires = [wire for wire in self.setup.wires if wire.near not in ends]
        for end in ends:
            self.wire(end, f"switch{segment}")
            twin = self.wire(self.end(end.machine, [], end.mtu), f"switch{segment}").near
            bond, devices = f"bond{segment}", self.machines[end.machine].devices
            self.ip(end.machine, f"link add {bond} mtu {end.mtu} type bond mode active-backup miimon 20")
            for name in end.interface, twin.interface:
                self.ip(end.machine, f"link set {name} down", f"link set {name} master {bond}")
                del devices[name]
            self.ip(
                end.machine,
                f"link set {bond} up",
                *(f"address add {a} dev {bond}" + " nodad" * (":" in a) for a in end.addresses),
            )
            devices[bond], end.addresses = _bare(end.addresses), []

    def vrf(self, ends, segment):
        for end in ends:
            self.ip(end.machine, f"link add vrf{segment} up type vrf table {1000 + segment}")
            self.ip(end.machine, f"link set {end.interface} master vrf{segment}")

    def shared_subnet(self):
        self.note("one-subnet")
        segment, families, mtus = self.segment(), self.rail_families(), self.mtus()
        for host, count, mtu in zip(
            "ab", self.pick((2, 2), (2, 2), (1, 2), (2, 1), (3, 3)), mtus, strict=True
        ):
            for end in self.on_one_switch(host, count, families, segment, mtu, has_gateway=False):
                self.offer(end.addresses if host == "b" else [])

    def on_one_switch(self, host, count, families, segment, mtu, has_gateway):
        has_rules = count > 1 and self.chance(0.4, "source-rules")
        ends = []
        for number in range(count):
            ends.append(self.end(host, _addresses(families, segment, _FIRST[host] + number), mtu))
            self.wire(ends[-1], f"switch{segment}")
            if has_rules:
                self.source_rules(ends[-1], families, segment, has_gateway)
        return ends

    def routed_rail(self):
        """A router of its own, which each host has a route to the other's subnet by."""
        self.note("routed-rail")
        families, segments = self.rail_families(), {host: self.segment() for host in "ab"}
        router = self.router(f"r{segments['a']}")
        for host, other in "ab", "ba":
            wire = self.uplink(host, router, families, segments[host])
            for family in families:
                gateway = _address(family, segments[host], 1)
                self.ip(host, f"route add {_subnet(family, segments[other])} via {gateway}")
        self.offer(wire.near.addresses)
        if self.chance(0.15, "rail-nat"):
            self.machines[router].nat = Translation(wire.far.interface, self.chance(0.5, "random-ports"))
        self.meddle(router, wire)

    def uplink(self, host, router, families, segment, number=None):
        near, far = self.mtus()
        own = _addresses(families, segment, number or _FIRST[host])
        return self.wire(self.end(host, own, near), self.end(router, _addresses(families, segment, 1), far))

    def meddle(self, router, wire):
        for trait, matches in _MARKED.items():
            if self.chance(0.1, trait):
                self.machines[router].discards += matches
        if self.chance(0.12, "mtu-hole"):
            wire.hole = self.pick(1280, 1400, 1492, 4000)
            if self.chance(0.8):  # as operators do, to let TCP through
                self.machines[router].mss = wire.hole - 60

    # The routed network: a - ra - rb - b

    def routed_network(self):
        core, mtu = self.segment(), self.pick(1500, 1500, 9000, 1400)
        outer = {
            host: self.end(self.router(f"r{host}"), _addresses(self.families, core, n), mtu)
            for n, host in enumerate("ab", 1)
        }
        self.meddle(self.pick("ra", "rb"), self.wire(outer["a"], outer["b"]))
        hidden = {"a": self.chance(0.3, "masquerade"), "b": self.chance(0.2, "published")}
        if all(hidden.values()) and self.chance(0.5, "same-private-address"):
            segment = self.segment()
            reached = {host: self.container(host, segment) for host in "ab"}
        else:
            styles = self.own_subnets, self.own_subnets, self.one_subnet, self.routed_to_host
            reached = {host: self.pick(*styles)(host) for host in "ab"}
        for host, other in "ab", "ba":
            if hidden[host]:
                random_ports = self.chance(0.5, "random-ports")
                self.machines[f"r{host}"].nat = Translation(outer[host].interface, random_ports)
            else:
                for family, gateway in zip(self.families, _bare(outer[host].addresses), strict=True):
                    self.ip(f"r{other}", f"route add {_everywhere(family)} via {gateway}")
        if hidden["b"]:
            self.publish(_bare(outer["b"].addresses), reached["b"])
        else:
            self.offer(reached["b"])
        if self.chance(0.2, "firewall-between"):
            host = self.pick("a", "b")
            self.machines[f"r{host}"].firewall = self.firewall(host, on=outer[host].interface)

    def publish(self, outer, inner):
        shift = 10000 * self.chance(0.5, "other-port")
        for address in outer:
            target = self.pick(*(each for each in _bare(inner) if (":" in each) == (":" in address)))
            self.machines["rb"].nat.published += [
                (port + shift, target, port) for port in (PORT, PINNED_PORT)
            ]
            self.setup.dials.append(Dial(address, PORT + shift, PINNED_PORT + shift))

    def default_route(self, host, hops, extra=""):
        """Over (NIC, segment) hops."""
        for family in self.families:
            ways = [f"via {_address(family, segment, 1)} dev {end.interface}" for end, segment in hops]
            joined = " ".join(f"nexthop {way}" for way in ways) if ways[1:] else ways[0]
            self.ip(host, f"route add {_everywhere(family)} {extra} {joined}")

    def default_routes(self, host, hops):
        style = self.pick("one-default", "metrics", "metrics", "ecmp-default") if hops[1:] else None
        if style:
            self.note(style)
        if style == "metrics":
            for number, hop in enumerate(hops):
                self.default_route(host, [hop], f"metric {100 + number}")
        elif style == "ecmp-default":
            self.spread_flows(host)
            self.default_route(host, hops)
        else:
            self.default_route(host, [self.pick(*hops)])

    def spread_flows(self, machine):
        self.setup.has_ecmp = True
        sysctls, by_ports = self.machines[machine].sysctls, self.chance(0.75)
        for family in 4, 6:
            # Policy 1 would follow the sending socket's own hash, which crosses a veth.
            sysctls[f"ipv{family}/fib_multipath_hash_policy"] = 3
            # By the protocol without the ports, TCP's one way would say nothing of UDP's.
            sysctls[f"ipv{family}/fib_multipath_hash_fields"] = 0x37 if by_ports else 0x3

    def container(self, host, segment):
        end = self.uplink(host, f"r{host}", self.families, segment, number=2).near
        self.default_route(host, [(end, segment)])
        return end.addresses

    def own_subnets(self, host):
        segments = [self.segment() for _ in range(self.pick(1, 1, 2, 2, 3))]
        hops = [(self.uplink(host, f"r{host}", self.families, n).near, n) for n in segments]
        self.default_routes(host, hops)
        if hops[1:] and self.chance(0.4, "source-rules"):
            for end, segment in hops:
                self.source_rules(end, self.families, segment, has_gateway=True)
        return [address for end, _ in hops for address in end.addresses]

    def one_subnet(self, host):
        self.note("one-subnet")
        segment, (mtu, routers) = self.segment(), self.mtus()
        self.wire(self.end(f"r{host}", _addresses(self.families, segment, 1), routers), f"switch{segment}")
        ends = self.on_one_switch(host, 2, self.families, segment, mtu, has_gateway=True)
        self.default_routes(host, [(end, segment) for end in ends])
        return [address for end in ends for address in end.addresses]

    def routed_to_host(self, host):
        """One address on lo, and two uplinks that have only link-local addresses, as under unnumbered BGP."""
        self.note("address-on-lo")
        router, segment, (mtu, routers) = f"r{host}", self.segment(), self.mtus()
        own = [_address(family, segment, _FIRST[host]) for family in self.families]
        wires = [
            self.wire(self.end(host, ["fe80::2/64"], mtu), self.end(router, ["fe80::1/64"], routers))
            for _ in range(2)
        ]
        up = " ".join(f"nexthop via inet6 fe80::1 dev {wire.near.interface}" for wire in wires)
        down = " ".join(f"nexthop via inet6 fe80::2 dev {wire.far.interface}" for wire in wires)
        for family, address in zip(self.families, own, strict=True):
            self.ip(
                host,
                f"address add {address} dev lo{' nodad' * (family == 6)}",
                f"route add {_everywhere(family)} src {address} {up}",
            )
            self.ip(router, f"route add {address} {down}")
        for wire in wires:
            self.machines[host].devices[wire.near.interface] = list(own)
        for machine in host, router:
            self.spread_flows(machine)
        return own

    # The hosts themselves

    def settings(self, host):
        sysctls = self.machines[host].sysctls
        if mode := self.pick(0, 1, 2, 2):
            self.note(f"rp_filter={mode}")
            sysctls["ipv4/conf/all/rp_filter"] = mode
        if self.chance(0.4, "arp_ignore"):
            sysctls["ipv4/conf/all/arp_ignore"] = self.pick(1, 2)
            sysctls["ipv4/conf/all/arp_announce"] = 2
        elif self.chance(0.15, "arp_filter"):
            sysctls["ipv4/conf/all/arp_filter"] = 1
        if self.chance(0.3):
            self.ignore_dead_links(host)
        addresses = [address for end in self.setup.ends(host) for address in end.addresses]
        addresses += [address for each in self.machines[host].devices.values() for address in each]
        if not any(":" in address for address in addresses) and self.chance(0.4, "ipv6-disabled"):
            sysctls["ipv6/conf/all/disable_ipv6"] = 1

    def firewall(self, host, on=None):
        udp, tcp = ([PORT], [PORT, PINNED_PORT]) if host == "b" else ([], [])
        return Firewall(udp, tcp, on, self.chance(0.3, "reject"))

    def firewalls(self):
        for host in self.pick("", "", "", "", "a", "b", "ab"):
            self.note(f"firewall-{host}")
            self.machines[host].firewall = self.firewall(host)

    def clutter(self):
        if self.chance(0.25, "docker0"):
            for host in "ab":
                self.ip(host, "link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0")
                self.ip(
                    host, "link add veth0 up master docker0 type veth peer name inner0", "link set inner0 up"
                )
        for host in "ab":
            if self.chance(0.08, "veths"):
                for n in range(self.pick(5, 40)):
                    self.ip(host, f"link add cali{n} up type veth peer name pod{n}", f"link set pod{n} up")
            if self.chance(0.1, "service-addresses"):
                # A bridge without ports stands in for a dummy device, which not every kernel has.
                self.ip(host, f"link add kube-ipvs0 {self.pick('up', 'down')} type bridge")
                count = self.pick(10, 300)
                self.ip(
                    host,
                    *(f"address add 10.96.{n >> 7}.{n % 128 + 1}/32 dev kube-ipvs0" for n in range(count)),
                )
            end = self.pick(*self.setup.ends(host))
            if self.chance(0.1) and end.addresses and not end.addresses[0].startswith("fe80"):
                self.note("many-addresses")
                address, _, length = end.addresses[0].partition("/")
                first = 100 if host == "a" else 150
                stem = address.rstrip("0123456789")
                self.ip(
                    host, *(f"address add {stem}{first + n}/{length} dev {end.interface}" for n in range(35))
                )

    def break_a_wire(self):
        wires = [wire for wire in self.setup.wires if wire.near.machine in "ab"]
        if len(wires) > 2 and self.chance(0.12, "broken-wire"):
            self.pick(*wires).broken = self.pick("unplug", "silent", "inbound", "outbound")
