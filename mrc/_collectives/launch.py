"""What a launcher such as torchrun tells a rank through its environment."""

import os
from typing import NamedTuple

from mrc._transport import default_port

MAX_RANKS = 1024  # all of them fit in one endpoint's backlog
VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def _integer_variable(name: str, default: str | None = None) -> int:
    text = os.environ.get(name, default)
    if text is None or not text.strip().isdecimal():
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return int(text)


def data_port() -> int:
    """The port of this rank's endpoint, or 0 for any."""
    first = default_port() if os.environ.get("MRC_PORT", "").strip() else 0
    return first and first + _integer_variable("LOCAL_RANK", "0")


class Launch(NamedTuple):
    rank: int
    size: int
    host: str
    port: int

    @classmethod
    def from_env(cls) -> "Launch":
        if missing := [name for name in VARIABLES if not os.environ.get(name)]:
            raise ValueError(
                f"{', '.join(missing)} not set: start the ranks with torchrun, "
                f"or give each of them {', '.join(VARIABLES)}"
            )
        rank, size, port = map(_integer_variable, ("RANK", "WORLD_SIZE", "MASTER_PORT"))
        if not 1 <= size <= MAX_RANKS:
            raise ValueError(f"WORLD_SIZE is {size}, but a group has 1 to {MAX_RANKS} ranks")
        if rank >= size:
            raise ValueError(f"RANK is {rank}, but with WORLD_SIZE={size} the last rank is {size - 1}")
        if not 1 <= port <= 65535:
            raise ValueError(f"MASTER_PORT is {port}, but ports are 1 to 65535")
        return cls(rank, size, os.environ["MASTER_ADDR"].strip("[]"), port)
