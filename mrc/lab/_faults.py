"""Faults, and the parts of a lab that can have them."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Self

from mrc.lab import _tc
from mrc.lab._network import Hook, Network, Port
from mrc.lab._relay import Relay, detour_at
from mrc.lab._settings import checked_seconds

_LOOPBACK = 1  # A switch's loopback discards frames meant for others, and the filter counts them.
_LONGEST_DELAY = 1.0


class Effect:
    """What a fault does to the network. It may be started again after it has stopped."""

    packets = overflows = 0

    def start(self, undo: contextlib.ExitStack) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        """Bring the counters up to date."""


class _Divert(Effect):
    """Takes the unicast packets that pass a test: away for good, or through a relay."""

    def __init__(
        self,
        hooks: Sequence[Hook],
        test: list[_tc.Instruction],
        *,
        delay: float | None = None,
        corrupt: bool = False,
        copy: bool = False,
    ) -> None:
        self._hooks, self._test = hooks, _tc.UNICAST + test
        self._delay, self._corrupt, self._copy = delay, corrupt, copy
        self._counted: dict[_tc.Filter, int] = {}
        self._relay: Relay | None = None

    def start(self, undo: contextlib.ExitStack) -> None:
        slots = {}
        for hook in self._hooks:
            slots[hook] = hook.take_slot()
            undo.callback(hook.taken.remove, slots[hook])
        exits = dict.fromkeys(slots, _LOOPBACK)
        if self._delay is not None:
            detours = {hook: detour_at(hook, slot) for hook, slot in slots.items()}
            exits = {hook: detour.entrance for hook, detour in detours.items()}
            self._relay = Relay(list(detours.values()), self._delay, self._corrupt)
            undo.callback(self._stop_relay, self._relay)
        for hook, slot in slots.items():
            options = _tc.divert(
                _tc.marked_below(hook.stage(slot)) + self._test, exits[hook], copy=self._copy
            )
            added = hook.port.add_filter(hook.side, slot, options)
            self._counted[added] = 0
            undo.callback(self._remove, added)

    def _remove(self, added: _tc.Filter) -> None:
        self.packets += added.packets() - self._counted.pop(added)
        added.remove()

    def _stop_relay(self, relay: Relay) -> None:
        relay.stop()
        self.overflows, self._relay = relay.overflows(), None

    def refresh(self) -> None:
        for added, before in self._counted.items():
            self._counted[added] = added.packets()
            self.packets += self._counted[added] - before
        if self._relay:
            self.overflows = self._relay.overflows()


class PortsDown(Effect):
    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports = ports

    def start(self, undo: contextlib.ExitStack) -> None:
        for port in self._ports:
            undo.callback(port.release)
            port.hold_down()


Step = tuple[float | None, Sequence[Effect]]
"""For so many seconds, or until healed, these effects hold."""


class Fault:
    """A fault in force. Leaving its `with` block heals it; its counters outlive it and the lab."""

    def __init__(self, network: Network, name: str, steps: Sequence[Step], *, repeat: bool = False) -> None:
        self.name = name
        self._network = network
        self._effects = {effect for _, effects in steps for effect in effects}
        self._running: dict[Effect, contextlib.ExitStack] = {}
        self._outages = 0
        self._healed = threading.Event()
        self._timer: threading.Thread | None = None
        with network.lock:
            network.faults.append(self)
            try:
                self._apply(steps[0][1])
            except BaseException:
                self.heal()
                raise
            if steps[0][0] is not None:
                self._timer = threading.Thread(target=self._follow, args=(steps, repeat), daemon=True)
                self._timer.start()

    def _apply(self, effects: Sequence[Effect]) -> None:
        self._outages += bool(effects) and not self._running
        for effect in effects:
            if effect not in self._running:
                self._running[effect] = contextlib.ExitStack()
                effect.start(self._running[effect])
        for effect in [effect for effect in self._running if effect not in effects]:
            self._running.pop(effect).close()

    def _follow(self, steps: Sequence[Step], repeat: bool) -> None:
        position = 0
        while not self._healed.wait(steps[position][0]):
            position = (position + 1) % len(steps)
            with self._network.lock:
                if position == 0 and not repeat:
                    self._end()
                elif self.active:
                    self._apply(steps[position][1])

    def _end(self) -> None:
        with self._network.lock:
            if self.active:
                self._network.faults.remove(self)
                try:
                    self._apply([])
                finally:
                    self._healed.set()

    def heal(self) -> None:
        """End the fault. Healing twice is harmless."""
        self._end()
        if self._timer:
            self._timer.join()

    def _total(self, counter: Callable[[Effect], int]) -> int:
        with self._network.lock:
            for effect in self._effects:
                effect.refresh()
            return sum(map(counter, self._effects))

    @property
    def active(self) -> bool:
        return not self._healed.is_set()

    @property
    def packets(self) -> int:
        """Packets dropped, duplicated, corrupted or delayed so far."""
        return self._total(lambda effect: effect.packets)

    @property
    def overflows(self) -> int:
        """Packets lost by accident, because the machine could not relay them fast enough."""
        return self._total(lambda effect: effect.overflows)

    @property
    def outages(self) -> int:
        """How many times the fault has struck: more than once only for a flap."""
        return self._outages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()

    def __repr__(self) -> str:
        return f"<Fault {self.name}: {'active' if self.active else 'healed'}, {self.packets} packets>"


def _chance(share: float) -> list[_tc.Instruction]:
    if not 0 <= share <= 1:
        raise ValueError(f"a share is between 0 and 1 (0.02 is 2%), not {share!r}")
    return _tc.by_chance(share)


class Target:
    """A part of the lab. A fault on it hits each packet that crosses it once, whichever way it goes."""

    def __init__(self, network: Network, name: str, hooks: Sequence[Hook]) -> None:
        self.name = name
        self._network, self._hooks = network, hooks

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _parts(self) -> Sequence["Target"]:
        """The smaller targets within it."""
        return ()

    def _fault(self, kind: str, *steps: Step, repeat: bool = False) -> Fault:
        return Fault(self._network, f"{kind} on {self.name}", steps, repeat=repeat)

    def _lasting(self, kind: str, effect: Effect) -> Fault:
        return self._fault(kind, (None, [effect]))

    def _silence(self) -> Effect:
        return _Divert(self._hooks, [])

    def _flap(self, effect: Effect, down: float, up: float) -> Fault:
        return self._fault("flap", (checked_seconds(down), [effect]), (checked_seconds(up), []), repeat=True)

    def drop(self, share: float) -> Fault:
        """Lose a random share of the packets."""
        return self._lasting(f"drop {share}", _Divert(self._hooks, _chance(share)))

    def black_hole(self) -> Fault:
        """Lose every packet, while links stay up and nobody is told."""
        return self._lasting("black hole", self._silence())

    def mtu_black_hole(self, mtu: int) -> Fault:
        """Lose the IP packets longer than `mtu` bytes, with no ICMP error."""
        if not 0 < mtu < 65536:
            raise ValueError(f"an MTU is between 1 and 65535 bytes, not {mtu!r}")
        return self._lasting(f"MTU black hole {mtu}", _Divert(self._hooks, _tc.longer_than(mtu)))

    def flap(self, down: float, up: float) -> Fault:
        """Be a black hole for `down` seconds, work for `up` seconds, and repeat."""
        return self._flap(self._silence(), down, up)

    def duplicate(self, share: float) -> Fault:
        """Deliver a random share of the packets twice."""
        return self._lasting(f"duplicate {share}", _Divert(self._hooks, _chance(share), delay=0, copy=True))

    def corrupt(self, share: float) -> Fault:
        """Flip one payload bit in a random share of the UDP packets. Their checksums still pass."""
        test = _chance(share) + _tc.UDP_WITH_PAYLOAD
        return self._lasting(f"corrupt {share}", _Divert(self._hooks, test, delay=0, corrupt=True))

    def delay(self, seconds: float) -> Fault:
        """Hold every packet for so long, keeping their order. A round trip pays twice."""
        effect = _Divert(self._hooks, [], delay=checked_seconds(seconds, _LONGEST_DELAY))
        return self._lasting(f"delay {seconds}", effect)

    def reorder(self, share: float, seconds: float = 0.002) -> Fault:
        """Hold a random share of the packets for so long, while the others overtake them."""
        effect = _Divert(self._hooks, _chance(share), delay=checked_seconds(seconds, _LONGEST_DELAY))
        return self._lasting(f"reorder {share}", effect)


class TwoWay(Target):
    """What hangs off some switch ports. `outbound` and `inbound` take faults in one direction only."""

    def __init__(self, network: Network, name: str, ports: Sequence[Port]) -> None:
        self.outbound = Target(network, f"{name}/outbound", [port.ingress for port in ports])
        self.inbound = Target(network, f"{name}/inbound", [port.egress for port in ports])
        super().__init__(network, name, [*self.outbound._hooks, *self.inbound._hooks])
        self._switch_ports = ports

    def _parts(self) -> Sequence[Target]:
        return self.outbound, self.inbound

    def unplug(self) -> Fault:
        """Pull the cable: the interface stays up and loses its carrier."""
        return self._lasting("unplug", PortsDown(self._switch_ports))

    def flap(self, down: float, up: float, *, unplug: bool = False) -> Fault:
        """Fail for `down` seconds, work for `up` seconds, and repeat: in silence, or unplugged."""
        return self._flap(PortsDown(self._switch_ports) if unplug else self._silence(), down, up)
