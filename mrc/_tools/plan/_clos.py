"""The shape of a multi-plane Clos network: its switches, its wiring, and what a failure costs.

Planes are identical and share nothing but the NICs, which have one port on each. Tiers count from 0, the
leaves. Within a plane, switches form pods: a tier-0 pod is one leaf, and a pod of any higher tier is a row of
switches, each linked to every pod of the tier below that it gathers. The top tier is a single pod.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

MAX_TIERS = 8
MAX_RADIX = 1 << 16


@dataclass(frozen=True)
class Tier:
    """One tier of one plane. Its switch number `n` is in pod `n // pod_width`."""

    pods: int
    pod_width: int  # switches in a pod
    gathers: int  # the most pods of the tier below, or NICs at tier 0, under one pod
    uplinks: int  # of each switch
    parents: int  # switches over which those uplinks are spread evenly

    @property
    def switches(self) -> int:
        return self.pods * self.pod_width


@dataclass(frozen=True)
class Failure:
    """The loss of one part, for the traffic that the NICs below it send through its tier."""

    part: str
    nics_affected: int
    plane_loss: Fraction  # the share of that plane's capacity
    loss: Fraction  # the share of all planes' capacity


@dataclass(frozen=True)
class Clos:
    """A network made by `design`. Counts are for all planes together."""

    nics: int
    planes: int
    radix: int
    max_nics: int  # with this many tiers
    tiers: tuple[Tier, ...]

    @property
    def switches(self) -> int:
        return self.planes * sum(tier.switches for tier in self.tiers)

    @property
    def nic_links(self) -> int:
        return self.planes * self.nics

    @property
    def fabric_links(self) -> int:
        return self.planes * sum(tier.switches * tier.uplinks for tier in self.tiers)

    @property
    def hops(self) -> int:
        """Switches on the longest path."""
        return 2 * len(self.tiers) - 1

    @property
    def paths(self) -> int:
        """Ways up from a NIC to the top tier."""
        return self.planes * math.prod(tier.uplinks for tier in self.tiers[:-1])

    @property
    def oversubscription(self) -> Fraction:
        """A full leaf's NIC ports per uplink."""
        leaves = self.tiers[0]
        return Fraction(leaves.gathers, leaves.uplinks) if leaves.uplinks else Fraction(1)

    def leaf_of(self, nic: int) -> int:
        return nic // self.tiers[0].gathers

    def parent_of(self, level: int, switch: int, uplink: int) -> int:
        """The switch of tier `level + 1` at the far end of an uplink."""
        tier, above = self.tiers[level], self.tiers[level + 1]
        pod, position = divmod(switch, tier.pod_width)
        return pod // above.gathers * above.pod_width + position * tier.parents + uplink % tier.parents

    def failures(self) -> list[Failure]:
        """Each kind of link and switch, from the NIC up."""
        parts = [("NIC-T0 link", 1, 1)]  # with the NICs below it, and how many like it serve them
        below = 1
        for level, tier in enumerate(self.tiers):
            below = min(below * tier.gathers, self.nics)
            parts.append((f"T{level} switch", below, tier.pod_width))
            if tier.uplinks:
                parts.append((f"T{level}-T{level + 1} link", below, tier.pod_width * tier.uplinks))
        return [
            Failure(part, nics, Fraction(1, alike), Fraction(1, alike * self.planes))
            for part, nics, alike in parts
        ]


def radix_of(switch_gbps: Fraction, nic_gbps: Fraction, planes: int) -> int:
    """Ports on a switch whose ports run at one plane's share of the NIC rate."""
    return math.floor(switch_gbps * planes / nic_gbps)


def design(nics: int, radix: int, planes: int = 1, oversubscription: Fraction = Fraction(1)) -> Clos:
    """The evenly wired network with the fewest tiers that holds `nics`; ValueError if there is none.

    Only the leaves are oversubscribed, and by no more than asked.
    """
    if nics < 1 or planes < 1:
        raise ValueError("a network needs at least one NIC and one plane")
    if not 2 <= radix <= MAX_RADIX:
        raise ValueError(f"a switch needs 2 to {MAX_RADIX:,} ports, not {radix:,}")
    if oversubscription < 1:
        raise ValueError(
            f"oversubscription is NIC ports per uplink, at least 1, not {float(oversubscription):g}"
        )
    if nics <= radix:
        return Clos(nics, planes, radix, radix, (Tier(1, 1, radix, 0, 0),))

    gathers = math.floor(radix * oversubscription / (oversubscription + 1))
    uplinks = math.ceil(gathers / oversubscription)
    tiers: list[Tier] = []
    pods, width, max_nics = nics, 1, radix
    while len(tiers) < MAX_TIERS - 1:
        pods, max_nics = -(-pods // gathers), max_nics * gathers
        if pods <= radix:
            parents = _fewest_parents(pods, uplinks, radix)
            tiers += [Tier(pods, width, gathers, uplinks, parents), Tier(1, width * parents, pods, 0, 0)]
            return Clos(nics, planes, radix, max_nics, tuple(tiers))
        tiers.append(Tier(pods, width, gathers, uplinks, uplinks))
        width *= uplinks
        gathers = uplinks = radix // 2
    raise ValueError(
        f"{MAX_TIERS} tiers of {radix}-port switches hold {max_nics:,} NICs, not {nics:,}: "
        "use more planes or larger switches"
    )


def _fewest_parents(pods: int, uplinks: int, radix: int) -> int:
    """A part-filled top tier takes several links from each child: equally many, to keep paths equal."""
    return next(
        count for count in range(1, uplinks + 1) if uplinks % count == 0 and pods * uplinks <= radix * count
    )
