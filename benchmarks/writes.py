"""mrc as a transport for the workloads, through its public API."""

import itertools
import statistics
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mrc
from benchmarks.tcp import in_background
from benchmarks.traffic import KIB, Bytes, Channel, Flow, Transport

BLOCK = 32 * KIB
Peers = list[tuple[mrc.Connection, mrc.RemoteRegion]]


def accept_forever(endpoint: mrc.Endpoint) -> None:
    connections = []
    with suppress(mrc.ConnectionClosed):  # the endpoint closes at exit
        while True:
            connections.append(endpoint.accept())


@dataclass(frozen=True)
class Writes(Transport):
    """`options` go to both endpoints. Messages take `connections` in turn."""

    options: Mapping[str, Any] = field(default_factory=dict)
    connections: int = 1

    def serve(self, flow: Flow, memory: memoryview) -> None:
        endpoint = mrc.Endpoint(port=flow.port, **self.options)
        endpoint.register(memory, name="memory", access="r" if self.pulls else "w")
        in_background(accept_forever, endpoint)

    def _dial(self, endpoint: mrc.Endpoint, flow: Flow) -> Peers:
        connections = [endpoint.connect((flow.server.ipv4, flow.port)) for _ in range(self.connections)]
        return [(connection, connection.region("memory")) for connection in connections]

    def connect(self, flow: Flow, memory: memoryview) -> Channel:
        return self._channel(self._dial(mrc.Endpoint(**self.options), flow), memory, flow.workload.size)

    def _channel(self, peers: Peers, memory: memoryview, size: int) -> Channel:
        turns = itertools.cycle(peers)

        def post(offset: int) -> object:
            connection, remote = next(turns)
            return connection.write(memory[offset : offset + size], remote, offset=offset)

        def counters() -> dict[str, float]:
            stats = [connection.stats() for connection, _ in peers]
            return {
                "sent": sum(each.packets_sent for each in stats),
                "resent": sum(each.packets_resent for each in stats),
            }

        return Channel(post, mrc.Transfer.wait, counters)


@dataclass(frozen=True)
class WatchedWrites(Writes):
    """A thread reads every counter and event once a second, as a monitoring agent would."""

    def connect(self, flow: Flow, memory: memoryview) -> Channel:
        endpoint = mrc.Endpoint(**self.options)
        peers, costs = self._dial(endpoint, flow), []

        def watch() -> None:
            seen = 0
            while True:
                began = time.thread_time()
                for connection, _ in peers:
                    stats = connection.stats()
                    list(stats.planes), list(stats.paths)
                seen = max((event.serial for event in endpoint.events(seen)), default=seen)
                costs.append(time.thread_time() - began)
                time.sleep(1)

        in_background(watch)
        channel = self._channel(peers, memory, flow.workload.size)
        return Channel(channel.post, channel.wait, lambda: {"poll": statistics.median(costs)})


def _shuffles(nbytes: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    generator = np.random.default_rng(1)
    return generator.permutation(nbytes // BLOCK), generator.permutation(nbytes // BLOCK)


@dataclass(frozen=True)
class Blocks(Writes):
    """A message is the whole working set, as blocks in one random order here and in another there."""

    pulls: bool = False

    def connect(self, flow: Flow, memory: memoryview) -> Channel:
        [(connection, remote)] = self._dial(mrc.Endpoint(**self.options), flow)
        sources, targets = _shuffles(len(memory))

        def post(_: int) -> object:
            if self.pulls:
                return connection.read_blocks(remote, memory, sources, targets, block_size=BLOCK)
            return connection.write_blocks(memory, remote, sources, targets, block_size=BLOCK)

        return Channel(post, mrc.Transfer.wait)

    def arrived(self, source: Bytes, target: Bytes) -> bool:
        sent, placed = source.reshape(-1, BLOCK), target.reshape(-1, BLOCK)
        return all(np.array_equal(sent[a], placed[b]) for a, b in zip(*_shuffles(len(source)), strict=True))
