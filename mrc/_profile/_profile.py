"""What an endpoint takes from a controller file."""

import errno
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from mrc._profile._config import Config, load
from mrc._profile._congestion import Congestion
from mrc._profile._evs import EV
from mrc._profile._section import ConfigError
from mrc._util.text import printable

T = TypeVar("T")


@dataclass(frozen=True)
class Profile:
    file: str
    interfaces: tuple[str, ...]  # the planes; empty if the file names none
    count: int | None  # EVs in a table; None leaves it to the endpoint
    tables: tuple[tuple[EV, ...], ...]  # one for each endpoint on the host; none in automatic mode
    denied: frozenset[int]  # these stay in the tables, so that an EV keeps its number, but must carry nothing
    congestion: Congestion
    dscp: dict[str, int]  # only the classes that the file gives

    def absent(self) -> list[str]:
        """The planes that this host lacks."""
        present = {name for _, name in socket.if_nameindex()}
        return [name for name in self.interfaces if name not in present]

    def on_this_host(self) -> "Profile":
        """An absent plane's EVs keep their numbers and carry nothing, so that the other planes can work."""
        absent = self.absent()
        if not absent:
            return self
        lost = {n for table in self.tables for n, ev in enumerate(table) if ev.interface in absent}
        if len(absent) == len(self.interfaces) or len(self.denied | lost) == self.count:
            raise ConfigError(
                printable(f"{self.file}: this host has no {', '.join(absent)}, which leaves no path")
            )
        tables = tuple(
            tuple(ev._replace(interface=None) if ev.interface in absent else ev for ev in table)
            for table in self.tables
        )
        return replace(self, tables=tables, denied=self.denied | lost)

    def claim(self, open_with: Callable[[tuple[EV, ...] | None], T]) -> T:
        """Call `open_with` on each table until one's ports are free, or once with None in automatic mode.

        The bound ports are the claim, so nothing is left to clean up after a crash. `open_with` must bind in
        order and, if a port is taken, close what it opened and raise OSError(EADDRINUSE).
        """
        if not self.tables:
            return open_with(None)
        for table in self.tables:
            try:
                return open_with(table)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        raise OSError(
            errno.EADDRINUSE,
            f"{self.file}: profile.endpoints is {len(self.tables)}, and each endpoint's source ports"
            " are in use; raise it, or choose other ports",
        )


def load_profile(path: str | os.PathLike[str]) -> Profile:
    """A pure function of the file's content. Raises ConfigError, which is a ValueError."""
    return profile_of(load(path))


def profile_of(config: Config) -> Profile:
    return Profile(
        file=config.file,
        interfaces=tuple(plane.interface for plane in config.planes),
        count=config.profile.count,
        tables=config.profile.tables,
        denied=config.denied_evs(),
        congestion=config.congestion,
        dscp=config.dscp,
    )
