"""Holds mrc to what the oracle measures in a built set-up."""

import collections
import contextlib
import time
from dataclasses import dataclass

import mrc
from tests.reach.build import cut
from tests.reach.link import Link, device_bytes
from tests.reach.oracle import QUIET, Oracle, Way


@dataclass
class Verdict:
    """`stage` is the last one begun. Without a `failure`, it tells how much the set-up let us try."""

    stage: str = "unreachable"
    failure: str | None = None


def check(built, patience=4, quiet=QUIET, log=lambda line: None):
    trial = _Trial(built, Oracle(built, quiet), Link(built.machines["a"], built.machines["b"], patience), log)
    with trial.link:
        try:
            trial.run()
        except (mrc.Error, OSError, ValueError, AssertionError) as error:
            trial.verdict.failure = f"{type(error).__name__}: {error}"
        if hasattr(trial.link, "near"):
            with contextlib.suppress(mrc.Error):
                log(f"mrc's planes: {trial.link.planes()}")
    return trial.verdict


class _Trial:
    def __init__(self, built, oracle, link, log):
        self.built, self.setup, self.oracle, self.link, self.log = built, built.setup, oracle, link, log
        self.verdict = Verdict()

    def run(self):
        if not (dial := self.oracle.dial()):
            return
        self.log(f"TCP and UDP reach {dial}")
        self.verdict.stage = "connect"
        self.link.connect(str(dial))  # before the oracle has filled the other planes' neighbour caches
        self.verdict.stage = "data"
        self.link.exchange()
        self.verdict.stage = "planes"
        planes = self.oracle.planes(dial)
        for plane in planes:
            self.log(f"TCP works: {plane}")
        carried = self.use_every_plane(planes)
        self.verdict.stage = "statistics"
        self.compare_statistics()
        if victims := self.victims(carried):
            self.survive(victims[self.setup.victim % len(victims)], [Way(dial.address, dial.port), *planes])

    def use_every_plane(self, planes):
        """Each device of a that has a plane must send data, and each of b that one was pinned to move some.

        Pairs are not demanded: four NICs in one subnet make four pairs, and two of them use it all.
        """
        wanted = {("a", plane.device) for plane in planes}
        wanted |= {("b", plane.far_device) for plane in planes if plane.far_device}

        def idle(carried):
            return wanted - {
                (host, device) for host, device, way in carried if host == "b" or way == "outbound"
            }

        carried = self.link.exchange_until(lambda carried: not idle(carried))
        unused = " ".join(sorted(map("/".join, idle(carried))))
        assert not unused, f"TCP works on {unused}, which carried no data" + self.claimed_up(idle(carried))
        return carried

    def claimed_up(self, devices):
        """Tells a plane that was never found from one that was found and not used."""
        ends = ("a", self.link.near), ("b", self.link.far)
        up = {(name, p.interface) for name, end in ends for p in end.stats().planes if p.state == "up"}
        return " although mrc calls it up" * (devices <= up)

    def compare_statistics(self):
        for name, connection in ("a", self.link.near), ("b", self.link.far):
            claimed = collections.Counter()
            for plane in connection.stats().planes:
                claimed[plane.interface] += plane.bytes_acknowledged
            counted = device_bytes(self.built.machines[name])
            for device in self.setup.machines[name].devices:
                sent = counted[device][1]
                assert claimed[device] <= sent, f"{name}/{device} sent {sent} bytes, not {claimed[device]}"

    def victims(self, carried):
        """The NICs that have a sibling, and carried data in a direction that the cut stops."""
        directions = {self.setup.cut} & {"inbound", "outbound"} or {"inbound", "outbound"}
        busy = {(host, device) for host, device, direction in carried if direction in directions}
        return sorted(key for key in busy & self.built.nics.keys() if self.setup.ends(key[0])[1:])

    def survive(self, victim, ways):
        self.verdict.stage = "cut"
        self.log(f"cut, {self.setup.cut}: {'/'.join(victim)}")
        nic = self.built.nics[victim]
        fault = cut(nic, self.built.cables[victim], self.setup.cut)
        exchange = self.meet(fault, nic)
        left = self.oracle.working(ways)
        self.log(f"TCP still works: {'; '.join(map(str, left)) or 'nowhere'}")
        if not left:
            self.verdict.stage = "no alternative"
            return
        exchange.finish()
        self.link.exchange()

    def meet(self, fault, nic):
        """Begin exchanges until one runs into the cut. The oracle is idle, so what is stopped is mrc's."""
        exchange, deadline = self.link.begin(), time.monotonic() + self.link.patience
        while nic.is_up and not fault.packets:
            assert time.monotonic() < deadline, "the cut stopped nothing"
            time.sleep(0.005)
            if exchange.done():
                exchange.finish()
                exchange = self.link.begin()
        return exchange
