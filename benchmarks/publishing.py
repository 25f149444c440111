"""`mrc.weights` to one subscriber and to six, beside a publisher that writes to each itself."""

import statistics
import time
from contextlib import ExitStack
from functools import partial

import numpy as np

import mrc
from benchmarks.case import TIME, Case, Figure, RunFailed, Sample, Target
from benchmarks.traffic import MIB, PORT
from benchmarks.workers import PATIENCE, Pipe, Worker
from mrc.lab import Lab
from mrc.weights import Publisher, Subscriber

_TENSORS, _SIZE = 32, 64 * MIB
_ROUNDS = 4  # of which the first warms up
_SUBSCRIBERS = {"mrc": 6, "mrc-to-3": 3, "mrc-to-1": 1, "mrc-no-relay": 6}


def _weights() -> np.ndarray:
    return np.arange(_SIZE // 4, dtype=np.uint32).reshape(_TENSORS, -1)


def _publish(_: Pipe, count: int) -> list[float]:
    weights, times = _weights(), []
    with Publisher(PORT) as publisher:
        publisher.wait(count, PATIENCE)
        for _round in range(_ROUNDS):
            weights += 1
            began = time.monotonic()
            publisher.publish((str(index), tensor) for index, tensor in enumerate(weights))
            publisher.wait(count, PATIENCE)
            times.append(time.monotonic() - began)
    return times


def _subscribe(parent: Pipe, address: str) -> bool:
    with Subscriber((address, PORT)) as subscriber:
        parent.recv()
        return np.array_equal(list(subscriber.receive(0).values()), _weights() + _ROUNDS)


def _write_to_each(_: Pipe, count: int) -> list[float]:
    weights, times = _weights(), []
    with mrc.Endpoint(PORT) as endpoint:
        peers = [(each := endpoint.accept(PATIENCE), each.region("weights")) for _peer in range(count)]
        for _round in range(_ROUNDS):
            weights += 1
            began = time.monotonic()
            for write in [peer.write(weights, region) for peer, region in peers]:
                write.wait(PATIENCE)
            times.append(time.monotonic() - began)
    return times


def _be_written(parent: Pipe, address: str) -> bool:
    weights = _weights()
    with mrc.Endpoint() as endpoint:
        endpoint.register(weights, name="weights")
        with endpoint.connect((address, PORT)):
            parent.recv()
    return np.array_equal(weights, _weights() + _ROUNDS)


def _spread(contender: str, _: float, *, rate: str) -> Sample:
    count = _SUBSCRIBERS[contender]
    give, take = (_write_to_each, _be_written) if contender == "mrc-no-relay" else (_publish, _subscribe)
    with Lab.reference(1 + count, rate=rate) as lab, ExitStack() as stack:
        trainer = stack.enter_context(Worker(lab.hosts[0], give, count))
        servers = [stack.enter_context(Worker(host, take, lab.hosts[0].ipv4)) for host in lab.hosts[1:]]
        times = trainer.receive(2 * PATIENCE)
        for server in servers:
            server.send("check")
        if not all(server.receive() for server in servers):
            raise RunFailed("a subscriber holds wrong weights")
    return {"time": statistics.median(times[1:])}


CASES = [
    Case(
        f"weights-{rate}",
        f"`mrc.weights`, 64 MiB to six subscribers, on four planes of {rate} Mb/s",
        "jobs",
        partial(_spread, rate=f"{rate}M"),
        tuple(_SUBSCRIBERS),
        (Figure("time", "From `publish` until all hold it", TIME, Target(1.5, of=("mrc-to-1",))),),
    )
    for rate in (500, 125)
]
