"""Which routing tables, metrics and rule priorities a file's planes and EVs get, beside those in force."""

import dataclasses
from collections.abc import Sequence

from mrc._profile import MAX_PLANES, Config, ConfigError
from mrc._tools.netlink._items import MAIN_TABLE, Item, Route, Rule

_FIRST_TABLE = 49710
_PRIORITY = 4971
_FIRST_METRIC = 49710  # in the main table, where any route of the operator's should win


def _plane_tables(in_force: Sequence[Item]) -> dict[str, int]:
    """SRv6's other tables hold only local, encapsulating and unreachable routes."""
    return {
        item.device: item.table
        for item in in_force
        if isinstance(item, Rule) or (isinstance(item, Route) and not (item.local or item.program))
        if item.device and item.table != MAIN_TABLE
    }


def _first_table(in_force: Sequence[Item], tables: dict[str, int], likely: int) -> int:
    for item in in_force:
        if isinstance(item, Route) and item.table == MAIN_TABLE and item.device in tables:
            return tables[item.device] - (item.metric - _FIRST_METRIC)
    fits = all(0 <= table - likely < MAX_PLANES for table in tables.values())
    return likely if fits else min(tables.values())


def _rank(rule: Rule) -> int:
    return 0 if rule.ports else 1 if rule.source else 2


class Numbering:
    """Read from the kernel's own routes and rules, so it needs no record and is true after a crash.

    A plane that is in force keeps its slot, which gives its table and its metric. A new one takes its place
    in the file if that is free. With nothing in force, the file alone decides.
    """

    def __init__(self, config: Config, in_force: Sequence[Item]) -> None:
        tables = _plane_tables(in_force)
        earlier = _first_table(in_force, tables, config.first_table or _FIRST_TABLE)
        priorities = (rule.priority - _rank(rule) for rule in in_force if isinstance(rule, Rule))
        self.priority = config.priority or next(priorities, _PRIORITY)
        self.first_table = config.first_table or earlier
        self._shift = self.first_table - earlier
        self.slots = {device: table - earlier for device, table in tables.items()}
        for place, plane in enumerate(config.planes):
            if plane.interface not in self.slots:
                free = [slot for slot in (place, *range(MAX_PLANES)) if slot not in self.slots.values()]
                if not free:
                    raise ConfigError(
                        f"{config.file}: plane[{place}]: with those of earlier files, this host would have"
                        f" over {MAX_PLANES} planes; allowed: fewer, or --prune to remove the others"
                    )
                self.slots[plane.interface] = free[0]

    def plane_table(self, interface: str) -> int:
        return self.first_table + self.slots[interface]

    def metric(self, interface: str) -> int:
        return _FIRST_METRIC + self.slots[interface]

    @property
    def inner_table(self) -> int:
        return self.first_table + MAX_PLANES

    def ev_table(self, ev: int) -> int:
        return self.inner_table + 1 + ev

    def renumbered(self, item: Item) -> Item:
        """`[routing]` is the whole host's, so what is kept moves with it."""
        if isinstance(item, Rule):
            return dataclasses.replace(
                item, table=item.table + self._shift, priority=self.priority + _rank(item)
            )
        if isinstance(item, Route) and item.inner_table:
            return dataclasses.replace(item, inner_table=self.inner_table)
        if isinstance(item, Route) and item.table != MAIN_TABLE:
            return dataclasses.replace(item, table=item.table + self._shift)
        return item
