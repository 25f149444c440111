"""What the doctor says: a cause, and a command."""

from dataclasses import dataclass

from mrc._tools.doctor._planes import Direction, Side
from mrc._util.text import printable

FAULT, ADVICE = "fault", "advice"


@dataclass(frozen=True)
class Finding:
    """`host` is empty for this one. Where no command can be the `fix`, `inspect` says where to look."""

    level: str
    check: str
    host: str
    interface: str
    cause: str
    fix: str = ""
    inspect: str = ""

    def __str__(self) -> str:
        place = " on ".join(filter(None, [self.interface, self.host])) or "this host"
        action = f"Fix: {self.fix}" if self.fix else f"Look at: {self.inspect}"
        return printable(f"{self.level}: {place}: {self.cause}. {action}")


def at(side: Side, level: str, check: str, cause: str, fix: str = "", inspect: str = "") -> Finding:
    return Finding(level, check, side.end.name, side.nic.name, cause, fix, inspect)


def trip(way: Direction) -> str:
    return f"from {way.sender.nic.address} to {way.receiver.nic.address}"
