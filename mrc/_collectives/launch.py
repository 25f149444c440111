"""What a launcher such as torchrun tells a rank through its environment."""

import os
from ipaddress import ip_address
from typing import NamedTuple

from mrc._transport import default_port, lib

MAX_RANKS: int = lib.MRC_MAX_RANKS
VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# Those of Slurm, Open MPI, MPICH and Intel MPI, and MVAPICH. A task may start several ranks.
_LOCAL_TASK = ("SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK")
_MOST_ON_A_HOST = 256


def _integer_variable(name: str, default: str | None = None) -> int:
    text = os.environ.get(name, default)
    if text is None or not text.strip().isdecimal():
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return int(text)


def data_ports() -> range:
    """The ports to try in turn for this rank's endpoint; 0 is any. n ranks on a host take n from MRC_PORT."""
    if not (first := default_port() if os.environ.get("MRC_PORT", "").strip() else 0):
        return range(1)
    name = next((name for name in ("LOCAL_RANK", *_LOCAL_TASK) if os.environ.get(name)), None)
    port = first + (_integer_variable(name) if name else 0)
    if port > 65535:
        raise ValueError(f"MRC_PORT + {name} is {port}, but ports are 1 to 65535")
    return range(port, port + 1 if name == "LOCAL_RANK" else min(port + _MOST_ON_A_HOST, 65536))


def _loopback_for(host: str, *, unspecified: bool) -> str | None:
    try:
        address = ip_address(host)
    except ValueError:
        return "127.0.0.1" if host.lower().rstrip(".") == "localhost" else None
    if address.is_loopback or (unspecified and address.is_unspecified):
        return "127.0.0.1" if address.version == 4 else "::1"
    return None


def dialled_host(host: str) -> str:
    """To a TCP client 0.0.0.0 and :: mean this host, so launchers hand them out."""
    return _loopback_for(host, unspecified=True) or host


def confining_loopback(host: str, size: int) -> str | None:
    """The only address to listen on, if `size` ranks that meet at `host` must all be on this machine.

    Other names do not count, whatever they resolve to here: Debian gives a host's own name 127.0.1.1.
    """
    here = os.environ.get("LOCAL_WORLD_SIZE", "").strip()
    return None if here.isdecimal() and int(here) < size else _loopback_for(host, unspecified=False)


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
        return cls(rank, size, os.environ["MASTER_ADDR"].strip().strip("[]"), port)
