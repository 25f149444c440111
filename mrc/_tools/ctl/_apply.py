"""Brings the host to what a file asks for, or back to where it was."""

import contextlib
import errno
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mrc import Error
from mrc._profile import Config
from mrc._tools.ctl._journal import Journal, locked
from mrc._tools.ctl._wanted import Goal, wanted
from mrc._tools.netlink import Address, Item, Kernel, Route, Setting, Vlan


class Change(NamedTuple):
    action: str  # "add" or "remove"
    item: Item


class Outcome(NamedTuple):
    changes: list[Change]
    kept: list[Item]  # what earlier files made, and this one neither names nor replaces
    absent: list[str]  # devices whose planes were left out


def _in_order(items: Sequence[Item]) -> list[Item]:
    """An order in which they can be made."""
    tagged = {item.device for item in items if isinstance(item, Vlan)}

    def stage(item: Item) -> int:
        if isinstance(item, Setting | Vlan):
            return 1 if isinstance(item, Vlan) else 2 if item.device in tagged else 0
        if isinstance(item, Route):
            return 5 if item.via else 4
        return 3 if isinstance(item, Address) else 6

    return sorted(items, key=stage)


def _explain(change: Change, error: OSError) -> str:
    message, item = f"cannot {change.action} {change.item}: {error.strerror}", change.item
    if error.errno == errno.EPERM:
        return f"{message} (this takes root, or CAP_NET_ADMIN)"
    if error.errno in (errno.EOPNOTSUPP, errno.EINVAL):
        if isinstance(item, Vlan):
            return f"{message} (VLANs need the kernel's 8021q module)"
        if isinstance(item, Route) and (item.program or item.inner_table):
            return f"{message} (SRv6 needs Linux 6.0 or later, with CONFIG_IPV6_SEG6_LWTUNNEL)"
    return message


class _Host:
    def __init__(self, kernel: Kernel, journal: Journal) -> None:
        self._kernel, self._journal = kernel, journal
        journal.drop_untrue(kernel)

    def refresh(self) -> None:
        self._kernel.refresh()
        self._journal.drop_untrue(self._kernel)

    def owned(self) -> list[Item]:
        """What the controller has made, in an order in which it could be made again."""
        vlans = [link.vlan for link in self._kernel.links.values() if link.vlan and link.marked]
        return _in_order([*vlans, *self._journal.entries, *self._kernel.routing])

    def stale(self, goal: Sequence[Item]) -> list[Item]:
        owned, kept = self.owned(), set(goal)
        stale_vlans = {item.device for item in owned if isinstance(item, Vlan) and item not in kept}
        for other in self._kernel.addresses:
            if other.device in stale_vlans and other not in owned:
                raise Error(f"cannot remove {other.device}: someone else added {other}; remove that first")
        # A setting goes straight to its new value, as its original one could disturb traffic on the way.
        reset = {(item.device, item.name) for item in goal if isinstance(item, Setting)}
        return [
            item
            for item in reversed(owned)
            if item.device in stale_vlans
            or not (item in kept or (isinstance(item, Setting) and (item.device, item.name) in reset))
        ]

    def missing(self, goal: Sequence[Item], stale: Sequence[Item] = ()) -> list[Item]:
        """What `goal` lacks, once `stale` is gone."""
        kernel = self._kernel
        stale_vlans = {item.device for item in stale if isinstance(item, Vlan)}
        present: set[Item | None] = {
            *kernel.addresses,
            *kernel.routing,
            *(link.vlan for link in kernel.links.values()),
        }
        present.update(
            s for s in goal if isinstance(s, Setting) and kernel.value(s.device, s.name) == s.value
        )
        return [item for item in goal if item.device in stale_vlans or item not in present]

    def _make(self, change: Change) -> None:
        item, add = change.item, change.action == "add"
        try:
            if add and isinstance(item, Address | Setting):
                self._journal.record(self._kernel, item)
            if isinstance(item, Setting):
                value = item.value if add else self._journal.entries[item].before
                self._kernel.set(Setting(item.device, item.name, value))
            else:
                self._kernel.change(item, add)
        except OSError as error:
            raise Error(_explain(change, error)) from None

    def converge(self, goal: Sequence[Item], check: Callable[[], None]) -> list[Change]:
        changes = [Change("remove", item) for item in self.stale(goal)]
        for change in changes:
            check()
            self._make(change)
        if changes:
            self.refresh()  # The kernel drops what depended on them.
        for item in self.missing(goal):
            check()
            changes.append(Change("add", item))
            self._make(changes[-1])
        self._kernel.refresh_devices()
        self._journal.drop_untrue(self._kernel)
        self._journal.save()
        return changes


@contextlib.contextmanager
def _deferred_signals() -> Iterator[Callable[[], None]]:
    """Gives a function that raises if a signal came, so that none strikes in mid-change or mid-rollback."""
    caught: list[int] = []

    def check() -> None:
        if caught:
            raise Error("interrupted")

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                undo.callback(signal.signal, number, signal.signal(number, lambda n, _: caught.append(n)))
        yield check


def apply(config: Config | None, state: Path, *, prune: bool = False, dry_run: bool = False) -> Outcome:
    """Make what `config` asks for, and with `prune` remove the controller's other items. All or nothing.

    No `config` removes them all.
    """
    with contextlib.nullcontext() if dry_run else locked(state), Kernel.open() as kernel:
        journal = Journal(state)
        host = _Host(kernel, journal)
        before = host.owned()
        asked, kept, absent = (
            wanted(config, kernel, journal, [] if prune else before) if config else Goal([], [], [])
        )
        goal = _in_order([*kept, *asked])
        stale = host.stale(goal)
        if dry_run:
            added = [Change("add", item) for item in host.missing(goal, stale)]
            return Outcome([Change("remove", item) for item in stale] + added, kept, absent)
        with _deferred_signals() as check:
            try:
                return Outcome(host.converge(goal, check), kept, absent)
            except (Error, OSError) as error:
                try:
                    host.refresh()
                    host.converge(before, lambda: None)
                except (Error, OSError) as second:
                    raise Error(f"{error}; undoing the earlier changes failed too: {second}") from None
                raise Error(f"{error}; everything is as it was") from None
