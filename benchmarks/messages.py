"""Tagged messages on a long path, with one receive posted at a time."""

import contextlib
import itertools
from dataclasses import dataclass
from functools import partial

import mrc
from benchmarks.case import SHARE, Case, Figure, Sample, Target
from benchmarks.contenders import TRANSPORTS
from benchmarks.fabric import capacity, prove, steady_rates
from benchmarks.tcp import in_background
from benchmarks.traffic import KIB, MIB, Channel, Flow, Transport, Workload, connected
from mrc.lab import Lab, Queue

_SIZES = {"1k": KIB, "32k": 32 * KIB, "128k": 128 * KIB, "2m": 2 * MIB, "16m": 16 * MIB}
_QUEUED = 8 * MIB


@dataclass(frozen=True)
class Messages(Transport):
    def serve(self, flow: Flow, memory: memoryview) -> None:
        endpoint, size = mrc.Endpoint(port=flow.port), flow.workload.size

        def receive() -> None:
            connection = endpoint.accept()
            with contextlib.suppress(mrc.ConnectionClosed):
                for offset in itertools.cycle(flow.workload.offsets):
                    connection.recv(memory[offset : offset + size]).wait()

        in_background(receive)

    def connect(self, flow: Flow, memory: memoryview) -> Channel:
        connection, size = mrc.Endpoint().connect((flow.server.ipv4, flow.port)), flow.workload.size
        return Channel(lambda offset: connection.send(memory[offset : offset + size]), mrc.Transfer.wait)


def _long_path(contender: str, seconds: float, *, size: int) -> Sample:
    transport = Messages() if contender == "mrc" else TRANSPORTS[contender]
    workload = Workload(size, depth=max(_QUEUED // size, 3))
    with (
        Lab(2, 1, rate="300M", queue=Queue(limit=2_000_000)) as lab,
        lab.delay(0.025) as fault,
        connected(Flow(transport, workload, lab.hosts[:1], lab.hosts[1])) as traffic,
    ):
        rates, _ = steady_rates(traffic, seconds, warm_up=2.0)
        prove(fault)
        return {"share": rates[0] / capacity(lab)}


CASES = [
    Case(
        f"messages-{name}",
        f"messages of {size // KIB:,} KiB over 300 Mb/s and 50 ms, one receive at a time",
        "applications",
        partial(_long_path, size=size),
        ("mrc", "tcp-bbr"),
        (Figure("share", "Share of the link", SHARE, Target(0.9)),),
        seconds=2.0,
    )
    for name, size in _SIZES.items()
]
