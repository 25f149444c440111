"""Refuses a run that this machine cannot hold, before any of it is built."""

import contextlib
import resource
from dataclasses import dataclass
from pathlib import Path

from mrc._tools.sim._core import lib
from mrc._tools.sim._network import Network
from mrc._util.units import format_size

MAX_PACKETS = 2_000_000_000  # hours of computing

# Bytes, measured and rounded up.
_INTERPRETER = 60_000_000
_PER_HOST = 125_000
_PER_PORT = 120
_PER_CONNECTION = 105_000
_PER_CONNECTION_PATH = 550
_PER_PACKET_IN_FLIGHT = 300
_PER_WRITE_IN_FLIGHT = 250
_PER_COMPLETION = 100


class TooLarge(ValueError):
    """The run cannot fit this machine or the engine's limits."""


@dataclass(frozen=True)
class Demand:
    """What a run asks for, known without listing its flows."""

    flows: int
    busiest_host: int  # flows into and out of it
    size: int
    writes: int  # per flow
    depth: int = 1
    connections: int = 1  # per flow


def available_memory() -> int:
    """The least of the machine's free memory, the container's limit and the process's limit."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    limits = [int(fields["MemAvailable"].split()[0]) << 10]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits if address_space == resource.RLIM_INFINITY else [*limits, address_space])


def _packets(network: Network, demand: Demand) -> int:
    """Per write."""
    return demand.connections * -(-demand.size // (demand.connections * network.payload))


def memory_needed(network: Network, demand: Demand) -> int:
    connections = demand.flows * demand.connections
    ports = 2 * network.planes * (network.hosts + network.leaves * network.spines)
    window = 2 * network.planes * (network.initial_window or network.queue) // network.payload
    in_flight = min(_packets(network, demand) * min(demand.depth, demand.writes), window * demand.connections)
    return (
        _INTERPRETER
        + network.hosts * _PER_HOST
        + ports * _PER_PORT
        + connections * (_PER_CONNECTION + network.paths * _PER_CONNECTION_PATH)
        + connections * demand.depth * _PER_WRITE_IN_FLIGHT
        + demand.flows * (in_flight * _PER_PACKET_IN_FLIGHT + demand.writes * _PER_COMPLETION)
        + demand.size
    )


def refuse_if_too_large(network: Network, demand: Demand) -> None:
    needed, available = memory_needed(network, demand), available_memory()
    if needed > available:
        raise TooLarge(
            f"this run needs about {format_size(needed)} of memory and {format_size(available)} is available:"
            " use fewer hosts, connections or paths, or a smaller size"
        )
    writes = demand.flows * demand.writes
    for amount, limit, what in (
        (demand.busiest_host * demand.connections, lib.MRC_MAX_CONNECTIONS, "connections on one host"),
        (writes, lib.MRC_SIM_MAX_COMPLETIONS, "writes"),
        (writes * _packets(network, demand), MAX_PACKETS, "packets"),
    ):
        if amount > limit:
            raise TooLarge(f"this run needs {amount:,} {what}, and the limit is {limit:,}")
