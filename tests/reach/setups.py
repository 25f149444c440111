"""A set-up of hosts as plain data. `draw` makes one, `build` realises it, and `check` tries mrc on it."""

from dataclasses import asdict, dataclass, field

PORT = 4971  # b listens here, on UDP with mrc and on TCP for the oracle
PINNED_PORT = 4972  # TCP only: here b has a listener bound to each of its devices


@dataclass
class End:
    """A NIC. Addresses have their prefix lengths."""

    machine: str
    interface: str
    addresses: list[str] = field(default_factory=list)
    mtu: int = 1500


@dataclass
class Wire:
    near: End
    far: End | str  # or the name of a switch
    hole: int | None = None  # longer packets vanish
    broken: str | None = None  # one of CUTS, from the start


@dataclass
class Firewall:
    """Stateful. The TCP ports are the oracle's."""

    udp: list[int]
    tcp: list[int]
    on: str | None = None
    reject: bool = False


@dataclass
class Translation:
    outside: str
    random_ports: bool = False
    published: list[tuple[int, str, int]] = field(default_factory=list)  # port, inner address, inner port


@dataclass
class Machine:
    forwards: bool = False
    sysctls: dict[str, int] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)  # for `ip`: devices, routes and rules
    firewall: Firewall | None = None
    nat: Translation | None = None
    discards: list[str] = field(default_factory=list)  # nftables matches, in the forward hook
    mss: int | None = None  # forwarded TCP is clamped to this
    # Where the oracle looks for planes: each device to pin to, with the addresses to try on it.
    devices: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Dial:
    """An address that a user might give for b. A link-local one ends in a's zone."""

    address: str
    port: int = PORT
    pinned_port: int = PINNED_PORT

    def __str__(self):
        return f"[{self.address}]:{self.port}" if ":" in self.address else f"{self.address}:{self.port}"


CUTS = ("unplug", "down", "silent", "inbound", "outbound")


@dataclass
class Setup:
    """Host "a" dials host "b"."""

    seed: int
    traits: list[str] = field(default_factory=list)  # in words, to see what failing seeds share
    machines: dict[str, Machine] = field(default_factory=dict)
    wires: list[Wire] = field(default_factory=list)
    dials: list[Dial] = field(default_factory=list)  # the first that TCP reaches is used
    has_ecmp: bool = False  # flows between two addresses may fare differently
    cut: str = "silent"
    victim: int = 0  # picks among the NICs that are found to carry data

    def ends(self, machine):
        every = (end for wire in self.wires for end in (wire.near, wire.far) if isinstance(end, End))
        return [end for end in every if end.machine == machine]

    def describe(self):
        lines = [f"seed {self.seed}: {' '.join(self.traits)}"]
        for wire in self.wires:
            ends = (
                f"{end.machine}/{end.interface} {_some(end.addresses)} mtu {end.mtu}"
                if isinstance(end, End)
                else end
                for end in (wire.near, wire.far)
            )
            flaws = f", hole {wire.hole}" * bool(wire.hole) + f", broken: {wire.broken}" * bool(wire.broken)
            lines.append("  " + " <-> ".join(ends) + flaws)
        for name, machine in self.machines.items():
            lines.append(f"{name}:")
            lines += [f"  ip {command}" for command in machine.commands[:40]]
            lines += [f"  and {len(machine.commands) - 40} more"] * (len(machine.commands) > 40)
            lines += [
                f"  {key}: {value}" for key, value in asdict(machine).items() if value and key != "commands"
            ]
        return "\n".join([*lines, f"dials: {_some(map(str, self.dials))}; cut: {self.cut}"])


def _some(words):
    words = list(words)
    return " ".join(words[:6]) + f" and {len(words) - 6} more" * (len(words) > 6)
