"""What happens to the network meanwhile."""

import collections
import itertools
import random
import time
from collections.abc import Callable, Iterator

from mrc.lab import Fault, Lab

# Two strike at a time, so two of the four planes survive all but the blackout.
FAULTS: dict[str, Callable[[Lab, random.Random], Fault]] = {
    "loss": lambda lab, dice: lab.drop(dice.uniform(0.005, 0.05)),
    "heavy loss": lambda lab, dice: dice.choice(lab.planes).drop(0.3),
    "black hole": lambda lab, dice: dice.choice(lab.planes).black_hole(),
    "one-way hole": lambda lab, dice: dice.choice(dice.choice(lab.hosts).nics).inbound.black_hole(),
    "MTU hole": lambda lab, dice: dice.choice(lab.planes).mtu_black_hole(1500),
    "duplication": lambda lab, dice: dice.choice(lab.planes).duplicate(0.2),
    "corruption": lambda lab, dice: dice.choice(lab.planes).corrupt(0.1),
    "delay": lambda lab, dice: dice.choice(lab.planes).delay(dice.uniform(0.001, 0.03)),
    "reordering": lambda lab, dice: dice.choice(lab.planes).reorder(0.2),
    "flap": lambda lab, dice: dice.choice(lab.planes).flap(0.05, 0.1),
    "unplugged": lambda lab, dice: dice.choice(dice.choice(lab.hosts).nics).unplug(),
    "link down": lambda lab, dice: dice.choice(dice.choice(lab.hosts).nics).down(),
    "blackout": lambda lab, dice: lab.black_hole(),
}
_LINK_FAULTS = ("unplugged", "link down")  # these count outages, not packets


def _shuffled(dice: random.Random) -> Iterator[str]:
    return itertools.chain.from_iterable(dice.sample(list(FAULTS), len(FAULTS)) for _ in itertools.count())


def torment(lab: Lab, seed: int, goes_on: Callable[[], bool]) -> collections.Counter[str]:
    """Returns how many faults of each kind took effect."""
    dice, struck = random.Random(seed), collections.Counter[str]()
    names = _shuffled(dice)
    while goes_on():
        faults = {name: FAULTS[name](lab, dice) for name in {next(names), next(names)}}
        time.sleep(dice.uniform(0.2, 1.5))
        lab.heal()
        struck.update(
            name for name, f in faults.items() if (f.outages if name in _LINK_FAULTS else f.packets)
        )
        time.sleep(dice.uniform(0, 0.5))
    return struck
