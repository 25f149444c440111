"""A change to a path or a plane."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Event:
    """`time` is as `time.time()`. `path` is the EV's index in path events, and None in the others."""

    serial: int
    time: float
    kind: str
    connection: int
    interface: str
    local: str
    remote: str
    path: int | None
    detail: str
