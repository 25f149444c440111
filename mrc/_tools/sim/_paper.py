"""The experiments of the MRC paper (arXiv:2605.04333), beside what it reports for hardware."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mrc._tools.sim._faults import Fault
from mrc._tools.sim._network import Network, cluster
from mrc._tools.sim._run import Result, simulate
from mrc._tools.sim._traffic import ENDLESS, Flow, ideal_time, permutation, ring_all_reduce

_MIB = 1 << 20
_RING_HOSTS = 16
_LARGE, _SMALL = 64 * _MIB, 4 * _MIB
_MS = 1e-3


@dataclass(frozen=True)
class Row:
    case: str
    simulated: float  # a share of the ideal
    published: str


@dataclass(frozen=True)
class Experiment:
    title: str
    run: Callable[[int], Iterator[Row]]
    differences: str


def _ring(network: Network, seed: int, size: int, *, connections: int = 1, loss: float = 0) -> float:
    flows = ring_all_reduce(network.hosts, size, seed, connections)
    result = simulate(network, flows, [Fault("loss", loss, at=0)], duration=1, seed=seed)
    finished = all(done.completed == flow.count for done, flow in zip(result.flows, flows, strict=True))
    return ideal_time(network, flows) / result.elapsed if finished else 0


def _sprayed(routing: str = "source") -> Network:
    return cluster(_RING_HOSTS, paths=256, routing=routing)


def _spraying(seed: int) -> Iterator[Row]:
    yield Row("1 sprayed, source routes", _ring(_sprayed(), seed, _LARGE), "beats 16 RoCE queue pairs")
    yield Row("1 sprayed, ECMP", _ring(_sprayed("ecmp"), seed, _LARGE), "")
    single_plane = cluster(_RING_HOSTS, planes=1, rate=800e9, routing="pinned", paths=1)
    published = {1: "about half", 2: "", 4: "", 8: "little gain past 8", 16: "below 1 sprayed"}
    for connections, figure in published.items():
        yield Row(f"{connections} pinned", _ring(single_plane, seed, _LARGE, connections=connections), figure)


def _loss(seed: int) -> Iterator[Row]:
    for case, size, loss, published in (
        ("large, no loss", _LARGE, 0, "the target"),
        ("large, 0.1% loss", _LARGE, 0.001, "little effect"),
        ("large, 1% loss", _LARGE, 0.01, "about a third"),
        ("small, no loss", _SMALL, 0, ""),
        ("small, 0.1% loss", _SMALL, 0.001, "more effect than on large"),
    ):
        yield Row(case, _ring(_sprayed(), seed, size, loss=loss), published)


def _streams(
    network: Network, pairs: Sequence[tuple[int, int]], faults: Sequence[Fault], seed: int
) -> Result:
    flows = [Flow(source, target, _MIB, ENDLESS, 16) for source, target in pairs]
    return simulate(network, flows, faults, duration=3 * _MS, seed=seed)


def _phases(
    network: Network, result: Result, phases: Sequence[tuple[str, float, float, str]]
) -> Iterator[Row]:
    for case, start, end, published in phases:
        rate = float(result.goodputs(start * _MS, end * _MS).mean())
        yield Row(case, rate / (network.planes * network.link_goodput), published)


def _spine_reboot(seed: int) -> Iterator[Row]:
    network = cluster(16, hosts_per_leaf=8, routing="source")
    fault = Fault("silent", plane=0, spine=0, at=0.5 * _MS, lasts=1.5 * _MS)
    result = _streams(network, [(source, source + 8) for source in range(6)], [fault], seed)
    phases = (
        ("before", 0.2, 0.5, "96% of the line rate"),
        ("first 0.1 ms", 0.5, 0.6, "a brief dip"),
        ("while it is down", 1, 2, "no lasting drop"),
        ("as it returns", 2, 3, "no effect"),
    )
    return _phases(network, result, phases)


def _links_down(seed: int) -> Iterator[Row]:
    network = cluster(2, hosts_per_leaf=1, spines=8)
    faults = [Fault("down", plane=plane, host=0, at=0.5 * _MS, lasts=1 * _MS) for plane in range(4)]
    phases = (
        ("before", 0.2, 0.5, "96% of the line rate"),
        ("first 0.1 ms", 0.5, 0.6, "a pause of under 1 s"),
        ("4 of 8 links down", 0.6, 1.5, "about half"),
        ("links back", 2.5, 3, ""),
    )
    return _phases(network, _streams(network, permutation(2, seed), faults, seed), phases)


def _incast(seed: int) -> Iterator[Row]:
    """The bystander shares every switch with the seven, but neither of its hosts."""
    network = cluster(16, hosts_per_leaf=8, planes=4)
    result = _streams(network, [*((source, 8) for source in range(7)), (7, 9)], [], seed)
    *crowd, bystander = result.goodputs(1 * _MS, 3 * _MS) / (network.planes * network.link_goodput)
    yield Row("the seven together", sum(crowd), "")
    yield Row("the slowest, of an even share", 7 * min(crowd), "even shares")
    yield Row("the bystander", bystander, "unharmed; RoCE loses 25% or more")


EXPERIMENTS = {
    "spraying": Experiment(
        "Ring all-reduce of 64 MiB: one sprayed connection against pinned ones",
        _spraying,
        "The pinned connections are this same engine held to one ECMP path each, on one 800 Gb/s plane, not "
        "RoCE, so only the cost of hash collisions is comparable. A ring runs at the pace of its worst "
        "link: a half if two flows collide there, a third if three do. It has 16 hosts here and 64 in the "
        "paper.",
    ),
    "loss": Experiment(
        "Ring all-reduce of 64 MiB and 4 MiB under random loss",
        _loss,
        "The hardware retires a path at its first loss, which suits a fabric where loss means a fault and "
        "probably explains its figure at 1%. This engine judges a path against its siblings, so loss that "
        "is spread evenly costs little more than the resends and the waits for them.",
    ),
    "spine-reboot": Experiment(
        "A spine goes silent and returns",
        _spine_reboot,
        "The paper watches a 75,000-GPU job; this is six flows and an outage of 1.5 ms. Six of a leaf's "
        "eight hosts send, so the other spines have room for the dead one's load. The ideal counts payload "
        "only, and is 97.6% of the line rate.",
    ),
    "links-down": Experiment(
        "Four of a NIC's eight links go down",
        _links_down,
        "A simulated host hears of a lost carrier at once and tells its peer. The hardware's pause, while "
        "the NIC notices and moves its paths, has no counterpart here.",
    ),
    "incast": Experiment(
        "Seven senders into one, and a bystander",
        _incast,
        "The network never pauses a link, so the crowd's queue stays at the last hop and misses the "
        "bystander. The RoCE side of the experiment, with DCQCN, is not simulated.",
    ),
}
