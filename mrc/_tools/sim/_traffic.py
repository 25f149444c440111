"""Traffic patterns, and how long each would take on a perfect transport."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mrc._tools.sim._core import lib
from mrc._tools.sim._network import MAX_SECONDS, Network, check_range

ENDLESS = 1 << 62
_RING_SLICES = 4


@dataclass(frozen=True)
class Flow:
    """`count` writes of `size` bytes, `depth` at a time, each striped across `connections`."""

    source: int
    target: int
    size: int
    count: int = 1
    depth: int = 1
    connections: int = 1
    follows: int = lib.MRC_SIM_ANY  # write n + depth waits until that flow's write n has arrived
    start: float = 0

    def __post_init__(self) -> None:
        check_range("the size in bytes", self.size, 1, 1 << 40)
        check_range("the count", self.count, 1, ENDLESS)
        check_range("the depth", self.depth, 1, 4096)
        check_range("connections", self.connections, 1, 256)


@dataclass(frozen=True)
class Rival:
    """A bulk TCP flow on one plane, CUBIC or BBR. Its times count from the start of the traffic."""

    source: int
    target: int
    plane: int = 0
    start: float = 0
    end: float = MAX_SECONDS
    bbr: bool = False


def permutation(hosts: int, seed: int) -> list[tuple[int, int]]:
    """Each host sends to one other and receives from one other."""
    order = random.Random(seed).sample(range(hosts), hosts)
    return sorted(zip(order, order[1:] + order[:1], strict=True))


def incast(hosts: int) -> list[tuple[int, int]]:
    return [(source, 0) for source in range(1, hosts)]


def all_to_all(hosts: int) -> list[tuple[int, int]]:
    """Each host starts with a different peer, as collective libraries do."""
    return [(source, (source + step) % hosts) for step in range(1, hosts) for source in range(hosts)]


def ring_all_reduce(hosts: int, size: int, seed: int, connections: int = 1) -> list[Flow]:
    """2 (hosts - 1) steps around a ring in random order. A step's slices are passed on as they arrive."""
    pairs = permutation(hosts, seed)
    into = {target: number for number, (_, target) in enumerate(pairs)}
    piece, writes = -(-size // (hosts * _RING_SLICES)), 2 * (hosts - 1) * _RING_SLICES
    return [
        Flow(source, target, piece, writes, _RING_SLICES, connections, into[source])
        for source, target in pairs
    ]


def ideal_time(network: Network, flows: Sequence[Flow]) -> float:
    """A bound on when the last flow ends with no faults: the busiest link or the longest chain of waits."""
    load: Counter[tuple[str, int]] = Counter()
    longest_chain, shortest_trip = 0.0, math.inf
    host_rate = network.planes * network.link_goodput / 8
    for flow in flows:
        total = flow.size * flow.count
        load.update({("from", flow.source): total, ("to", flow.target): total})
        leaves = network.leaf_of(flow.source), network.leaf_of(flow.target)
        crosses = leaves[0] != leaves[1]
        if crosses:
            share = total // network.spines
            load.update({("up", leaves[0]): share, ("down", leaves[1]): share})
        trip = network.round_trip(4 if crosses else 2, flow.size)
        # A write's first packets, one on each plane, are part of the trip.
        write = trip + max(flow.size - network.planes * network.payload, 0) / host_rate
        longest_chain = max(longest_chain, math.ceil(flow.count / flow.depth) * write)
        shortest_trip = min(shortest_trip, trip)
    busiest = max(max(load.values()) - network.planes * network.payload, 0)
    return max(longest_chain, busiest / host_rate + shortest_trip)
