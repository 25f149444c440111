"""Names the links and switches that explain the loss on one plane's source-routed paths.

Loss is handled as a hazard, -ln(share that arrives), because hazards add along a path. Each path caps the
hazard of every part that it crosses. A part can explain a lossy path only if its cap allows, and the part
that explains most is accused first.

Mirrors are judged before peers. A peer's answer returns by a path that we do not know, so it can show that a
part is sound but says little about which one is not.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mrc._profile import Path

Part = tuple[str, ...]  # a switch, or the two ends of a link in alphabetical order

_SIGMAS = 4.0  # wide enough that thousands of paths seldom give one false bound
_FEWEST_LOSSES = 3


def is_lossy(sent: int, lost: int, threshold: float) -> bool:
    return lost >= min(_FEWEST_LOSSES, sent) and lost > threshold * sent


@dataclass(frozen=True)
class Reading:
    path: Path
    sent: int
    lost: int

    @property
    def is_mirror(self) -> bool:
        return self.path.nodes[0] == self.path.nodes[-1]


@dataclass(frozen=True)
class Fault:
    part: Part
    loss: float  # at each crossing
    alternatives: tuple[Part, ...]  # these would explain the readings as well

    @property
    def is_certain(self) -> bool:
        """True also of a link that might be the switch at its end: avoiding either avoids the same paths."""
        return all(len(other) == 1 and other[0] in self.part for other in self.alternatives)


def _hazard(loss: float) -> float:
    return -math.log1p(-loss) if loss < 1 - 1e-9 else math.inf


def _bounds(sent: int, lost: int) -> tuple[float, float]:
    """Wilson's interval, as hazards."""
    square = _SIGMAS**2
    middle, spread = lost + square / 2, _SIGMAS * math.sqrt(lost * (sent - lost) / sent + square / 4)
    return _hazard((middle - spread) / (sent + square)), _hazard((middle + spread) / (sent + square))


def _crossings(path: Path) -> Counter[Part]:
    return Counter([*((switch,) for switch in path.switches), *(tuple(sorted(link)) for link in path.links)])


def _caps(readings: Sequence[Reading], threshold: float) -> dict[Part, float]:
    caps: dict[Part, float] = defaultdict(lambda: math.inf)
    pooled_sent, pooled_lost = Counter[Part](), Counter[Part]()
    for reading in readings:
        most = _bounds(reading.sent, reading.lost)[1]
        for part, times in _crossings(reading.path).items():
            caps[part] = min(caps[part], most / times)
            if not is_lossy(reading.sent, reading.lost, threshold):
                pooled_sent[part] += reading.sent * times
                pooled_lost[part] += reading.lost
    for part, sent in pooled_sent.items():
        # Near the threshold the pool holds only the lucky paths, and would understate the loss.
        if pooled_lost[part] <= sent * threshold / 4:
            caps[part] = min(caps[part], _bounds(sent, pooled_lost[part])[1])
    return dict(caps)


def _loss_at(part: Part, readings: Sequence[Reading]) -> float:
    """The median, since some of the paths may cross a second fault."""
    # A peer's own link is the one part that its answers are sure to cross too.
    times = [_crossings(r.path)[part] + (not r.is_mirror and r.path.nodes[-1] in part) for r in readings]
    shares = sorted(1 - (1 - r.lost / r.sent) ** (1 / n) for r, n in zip(readings, times, strict=True))
    return float(shares[(len(shares) - 1) // 2])


def _attribute_loss(excess: dict[Reading, float], caps: dict[Part, float]) -> list[Fault]:
    """`excess` is the hazard that each lossy path certainly has and nothing explains yet."""
    faults = []
    while excess:
        explains: dict[Part, list[Reading]] = defaultdict(list)
        for reading, hazard in excess.items():
            for part, times in _crossings(reading.path).items():
                if caps.get(part, 0) * times >= hazard:
                    explains[part].append(reading)
        if not explains:
            break
        # Among equals a link comes first, as avoiding it costs less.
        best = max(explains, key=lambda part: (len(explains[part]), len(part), caps[part]))
        equals = tuple(part for part in explains if part != best and explains[part] == explains[best])
        faults.append(Fault(best, _loss_at(best, explains[best]), equals))
        for reading in list(excess):
            if times := _crossings(reading.path)[best]:
                excess[reading] -= caps[best] * times
                if excess[reading] <= 0:
                    del excess[reading]
        caps = {part: cap for part, cap in caps.items() if part != best}
    return faults


def _known_hazard(
    parts: set[Part], mirrors: Sequence[Reading], faults: Sequence[Fault], caps: dict[Part, float]
) -> float:
    """The most that a round trip over `parts` can lose to what mirrors saw, enough to accuse or not."""
    seen = [r for r in mirrors if r.lost and _crossings(r.path).keys() <= parts]
    worst = max((_hazard(r.lost / r.sent) for r in seen), default=0)
    return max(2 * worst, sum(4 * caps[fault.part] for fault in faults if fault.part in parts))


def locate(readings: Sequence[Reading], threshold: float) -> list[Fault]:
    """The faults behind the paths that lose more than `threshold`."""
    least = {r: _bounds(r.sent, r.lost)[0] for r in readings if is_lossy(r.sent, r.lost, threshold)}
    mirrors, peers = [r for r in readings if r.is_mirror], [r for r in readings if not r.is_mirror]
    caps = _caps(mirrors, threshold)
    faults = _attribute_loss({r: hazard for r, hazard in least.items() if r.is_mirror}, caps)

    reachable: dict[str, set[Part]] = defaultdict(set)
    for reading in peers:
        reachable[reading.path.nodes[-1]].update(_crossings(reading.path))
    allowances = {peer: _known_hazard(parts, mirrors, faults, caps) for peer, parts in reachable.items()}
    excess = {r: left for r in peers if (left := least.get(r, 0) - allowances[r.path.nodes[-1]]) > 0}
    beyond_mirrors = {part: cap for part, cap in _caps(peers, threshold).items() if part not in caps}
    return faults + _attribute_loss(excess, beyond_mirrors)
