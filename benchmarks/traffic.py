"""Drives any transport through the same workload, and reads rates and pauses off its completions."""

import contextlib
import functools
import itertools
import math
import os
import time
from abc import ABC, abstractmethod
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.case import Curve, RunFailed
from benchmarks.workers import PATIENCE, Pipe, Worker, sleep_until
from mrc.lab import Host

KIB, MIB = 1 << 10, 1 << 20
PORT = 4971
Bytes = NDArray[np.uint8]
_WARM_UP = 0.15
_PAGE = 4 * KIB


@dataclass(frozen=True)
class Workload:
    """Messages of `size` bytes, `depth` in flight, going round a working set at both ends.

    With `drain`, a run starts warm with nothing in flight and ends at its last completion. With `once`, it
    crosses the working set one time, however long that takes.
    """

    size: int
    depth: int
    working_set: int = 64 * MIB
    drain: bool = False
    once: bool = False

    @property
    def offsets(self) -> range:
        return range(0, self.working_set, self.size)


@dataclass(frozen=True)
class Channel:
    """`post` starts the message at an offset, and `wait` takes what it returned until the peer holds it."""

    post: Callable[[int], Any]
    wait: Callable[[Any], object]
    counters: Callable[[], dict[str, float]] = dict


@dataclass(frozen=True)
class Pump:
    """`run` sends the workload until a deadline, and gives the times at which its messages completed."""

    run: Callable[[float], NDArray[np.float64]]
    counters: Callable[[], dict[str, float]] = dict


class Transport(ABC):
    """`serve` and `connect` run in workers, which are killed afterwards, so they need not clean up."""

    pulls = False  # Whether the data flows towards the end that dials.

    def prepare(self, flow: "Flow") -> None:  # noqa: B027
        """Configure the hosts."""

    @abstractmethod
    def serve(self, flow: "Flow", memory: memoryview) -> None:
        """Start listening, and go on serving in the background."""

    @abstractmethod
    def connect(self, flow: "Flow", memory: memoryview) -> Channel: ...

    def start(self, flow: "Flow", memory: memoryview) -> Pump:
        """Connect. A transport that has a loop of its own overrides this."""
        workload, channel = flow.workload, self.connect(flow, memory)
        endless = itertools.chain.from_iterable(itertools.repeat(workload.offsets))

        def run(deadline: float) -> NDArray[np.float64]:
            offsets = workload.offsets if deadline == math.inf else endless
            return np.array(_pump(channel, workload, offsets, deadline))

        return Pump(run, channel.counters)

    def arrived(self, source: Bytes, target: Bytes) -> bool:
        return np.array_equal(source.view(np.uint64), target.view(np.uint64))


@dataclass(frozen=True)
class Flow:
    """Each of `clients` runs the workload against one server."""

    transport: Transport
    workload: Workload
    clients: Sequence[Host]
    server: Host
    port: int = PORT


@dataclass
class Log:
    """When one client's messages completed. `memory` is the most that either end took beyond its buffers."""

    size: int
    start: float
    completions: NDArray[np.float64]
    counters: dict[str, float] = field(default_factory=dict)
    memory: int = 0

    def rate(self, begin: float, end: float) -> float:
        """Bits per second between two moments. A message that straddles one counts in proportion."""
        times = np.append(self.start, self.completions)
        before, after = np.interp([begin, end], times, np.arange(len(times)))
        return float(after - before) * self.size * 8 / (end - begin)

    def overall_rate(self) -> float:
        return self.rate(self.start, self.completions[-1])

    def gaps(self, begin: float = -math.inf) -> NDArray[np.float64]:
        """The time to each completion after `begin` from the one before it."""
        gaps: NDArray[np.float64] = np.diff(self.completions, prepend=self.start)[self.completions > begin]
        return gaps

    def timeline(self, origin: float, begin: float, end: float, step: float) -> Curve:
        """Bits per second in each step, against the seconds from `origin` to its middle."""
        counts, edges = np.histogram(self.completions, np.arange(begin, end + step / 2, step))
        return [
            (float(edge + step / 2 - origin), int(count) * self.size * 8 / step)
            for edge, count in zip(edges, counts, strict=False)
        ]


def _aligned(nbytes: int) -> Bytes:
    """Zeros that start on a page, and whose pages exist.

    NumPy's own start 16 bytes in, and the kernel's copies from those can take twice as long.
    """
    spare = np.full(nbytes + _PAGE, 0, np.uint8)
    return spare[-spare.ctypes.data % _PAGE :][:nbytes]


@functools.lru_cache(maxsize=1)
def _pattern(nbytes: int) -> Bytes:
    """No two words are alike, so a misplaced byte shows."""
    words = _aligned(nbytes).view(np.uint64)
    np.multiply(np.arange(1, len(words) + 1, dtype=np.uint64), np.uint64(0x9E3779B97F4A7C15), out=words)
    return words.view(np.uint8)


def resident(field: str = "VmRSS") -> int:
    """Bytes of this process in memory, by a field of /proc/self/status."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * KIB


def busy_seconds() -> float:
    """A clock of the CPU time used on the whole machine, so that the kernel's threads count too."""
    _, _, _, _, idle, waiting, _, _, stolen, *_ = Path("/proc/stat").read_text().split("\n")[0].split()
    unused = (int(idle) + int(waiting) + int(stolen)) / os.sysconf("SC_CLK_TCK")
    return time.monotonic() * os.sysconf("SC_NPROCESSORS_ONLN") - unused


def _pump(channel: Channel, workload: Workload, offsets: Iterable[int], deadline: float) -> "array[float]":
    post, wait, depth, clock = channel.post, channel.wait, workload.depth, time.monotonic
    pending: deque[object] = deque()
    completions = array("d")
    for offset in offsets:
        pending.append(post(offset))
        if len(pending) == depth:
            wait(pending.popleft())
            completions.append(now := clock())
            if now >= deadline:
                break
    for handle in pending if workload.drain or workload.once else ():
        wait(handle)
        completions.append(clock())
    return completions


def _drive(parent: Pipe, flow: Flow, memory: memoryview) -> None:
    workload, pump = flow.workload, flow.transport.start(flow, memory)
    if workload.drain:
        pump.run(time.monotonic() + _WARM_UP)
    parent.send("ready")
    deadline, start = parent.recv(), time.monotonic()
    parent.send(Log(workload.size, start, pump.run(math.inf if workload.once else deadline), pump.counters()))


def _one_end(parent: Pipe, flow: Flow, serving: bool) -> int:
    source = _pattern(flow.workload.working_set)
    receiving = serving != flow.transport.pulls
    memory = _aligned(len(source)) if receiving else source
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident()
    if serving:
        flow.transport.serve(flow, memory.data)
        parent.send("ready")
    else:
        _drive(parent, flow, memory.data)
    completed = parent.recv()
    taken = resident("VmHWM") - before
    if receiving and not flow.transport.arrived(source[:completed], memory[:completed]):
        raise RunFailed("completed messages hold wrong data")
    return taken


class Traffic:
    """Flows that are connected and wait for `start`."""

    def __init__(self, flows: Sequence[Flow], stack: contextlib.ExitStack) -> None:
        self._ends: list[tuple[Worker, list[Worker]]] = []
        self._deadline = 0.0
        for flow in flows:
            _pattern(flow.workload.working_set)  # Made once, before the forks.
            flow.transport.prepare(flow)
            server = stack.enter_context(Worker(flow.server, _one_end, flow, True))
            server.receive()
            clients = [stack.enter_context(Worker(host, _one_end, flow, False)) for host in flow.clients]
            self._ends.append((server, clients))
        self._clients = [client for _, clients in self._ends for client in clients]
        for client in self._clients:
            client.receive()

    def start(self, seconds: float) -> float:
        """Each client goes on until its first completion after so many seconds. Returns the time now."""
        now = time.monotonic()
        self._deadline = now + seconds
        for client in self._clients:
            client.send(self._deadline)
        return now

    def wait(self) -> list[Log]:
        """A log for each client, in the order of the flows."""
        sleep_until(self._deadline)
        self._logs: dict[Worker, Log] = {client: client.receive(PATIENCE) for client in self._clients}
        return list(self._logs.values())

    def check(self) -> None:
        """Compare what arrived with what was sent, and fill in the logs' `memory`."""
        for server, clients in self._ends:
            logs = [self._logs[client] for client in clients]
            for end in server, *clients:
                end.send(max(len(log.completions) * log.size for log in logs))
            taken = server.receive()
            for client, log in zip(clients, logs, strict=True):
                log.memory = max(taken, client.receive())


@contextlib.contextmanager
def connected(*flows: Flow) -> Iterator[Traffic]:
    """The block must `start` the traffic and `wait` for it. Leaving it checks the data."""
    with contextlib.ExitStack() as stack:
        traffic = Traffic(flows, stack)
        yield traffic
        traffic.check()
