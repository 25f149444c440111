"""Sends chosen packets on a detour through relay.c, which works without netem and without real root."""

import socket
import weakref

from mrc.lab import _tc
from mrc.lab._helper import Helper
from mrc.lab._network import Hook, Port
from mrc.lab._packets import SOL_PACKET, new_overflows, open_tap

_VNET_HEADER, _LARGEST_MTU = 15, 65535


class Detour:
    """A cable inside a switch. What leaves `entrance` reaches `tap`; what `tap` sends returns to the hook."""

    def __init__(self, hook: Hook, slot: int) -> None:
        node, network = hook.port.node, hook.port.node.network
        name = f"{hook.port.index}-{hook.stage(slot)}"
        entrance, far_end = Port(node, f"in{name}"), Port(node, f"out{name}")
        entrance.mac = hook.port.mac  # A router accepts only frames that arrive at their own address.
        network.cable(entrance, far_end, _LARGEST_MTU)
        node.configure({f"ipv6/conf/{port.name}/disable_ipv6": 1 for port in (entrance, far_end)})
        entrance.add_filter(_tc.INGRESS, 1, _tc.divert([], hook.port.index, hook.side))
        network.start()
        with node.namespace.enter():
            self.tap = network.cleanup.enter_context(open_tap(far_end.name))
        self.tap.setsockopt(SOL_PACKET, _VNET_HEADER, 1)
        self.tap.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, hook.stage(slot))
        self.entrance = entrance.index


# Removing a cable takes tens of milliseconds, so each slot keeps its detour for the next fault.
_detours: weakref.WeakKeyDictionary[Hook, dict[int, Detour]] = weakref.WeakKeyDictionary()


def detour_at(hook: Hook, slot: int) -> Detour:
    known = _detours.setdefault(hook, {})
    if slot not in known:
        known[slot] = Detour(hook, slot)
    return known[slot]


class Relay:
    """One relay process, which serves all the detours of one fault."""

    def __init__(self, detours: list[Detour], delay: float, corrupt: bool) -> None:
        self._taps = [detour.tap for detour in detours]
        self._overflows = 0
        taps = [tap.fileno() for tap in self._taps]
        self.stop = Helper("relay", [round(delay * 1e9), int(corrupt), *taps], taps).stop

    def overflows(self) -> int:
        self._overflows += sum(map(new_overflows, self._taps))
        return self._overflows
