"""mrc against itself: more planes, connections, threads and bytes, and with its telemetry read."""

import time
from functools import partial

import mrc
from benchmarks.case import SIZE, TIME, WASTE, Case, Figure, Sample, Target
from benchmarks.speed import BULK, CPU, GOODPUT, goodput_against, run_unshaped
from benchmarks.tcp import in_background
from benchmarks.traffic import KIB, MIB, PORT, Workload, resident
from benchmarks.workers import Pipe, Worker
from benchmarks.writes import WatchedWrites, Writes, accept_forever
from mrc.lab import Lab

_IDLE_CONNECTIONS = 1000


def _planes(contender: str, seconds: float) -> Sample:
    return run_unshaped(Writes(), BULK, seconds, planes=4 if contender == "mrc" else 1)[1]


def _connections(contender: str, seconds: float) -> Sample:
    """Two writes in flight keep each of the 256 busy, and the single connection has all 512."""
    transport = Writes(connections=256 if contender == "mrc" else 1)
    return run_unshaped(transport, Workload(MIB, depth=512, drain=True), seconds)[1]


def _threads(contender: str, seconds: float) -> Sample:
    return run_unshaped(Writes({"threads": 2} if contender == "mrc" else {}, connections=4), BULK, seconds)[1]


def _telemetry(contender: str, seconds: float) -> Sample:
    if contender != "mrc":
        return run_unshaped(Writes(), BULK, seconds)[1]
    log, sample = run_unshaped(WatchedWrites(), BULK, seconds)
    return {**sample, **log.counters}


def _large(contender: str, seconds: float) -> Sample:
    size = (640 if contender == "mrc" else 64) * MIB
    log, sample = run_unshaped(Writes(), Workload(size, depth=1, working_set=size, drain=True), seconds)
    return {**sample, "memory": log.memory}


def _rest(parent: Pipe, server: str | None) -> None:
    """One end of the idle connections. Sends its share of a core, and its bytes for each connection."""
    endpoint = mrc.Endpoint(port=None if server else PORT)
    before, connections = resident(), []
    if server:
        for _ in range(_IDLE_CONNECTIONS):
            connections.append(connection := endpoint.connect((server, PORT)))
            connection.write(bytes(64), connection.region("memory")).wait()
    else:
        endpoint.register(bytearray(64), name="memory")
        in_background(accept_forever, endpoint)
    parent.send("ready")
    seconds, began = parent.recv(), time.process_time()
    time.sleep(seconds)
    parent.send(((time.process_time() - began) / seconds, (resident() - before) / _IDLE_CONNECTIONS))
    parent.recv()  # Stays until the other end has measured too.


def _idle(_: str, seconds: float) -> Sample:
    with Lab.unshaped() as lab, Worker(lab.hosts[1], _rest, None) as server:
        server.receive()
        with Worker(lab.hosts[0], _rest, lab.hosts[1].ipv4) as client:
            client.receive()
            time.sleep(1.5)  # A connection takes about a second after its last write to go idle.
            server.send(seconds)
            client.send(seconds)
            cpu, memory = zip(server.receive(seconds + 10), client.receive(), strict=True)
    return {"cpu": max(cpu), "memory": max(memory)}


_case = partial(Case, section="scaling", seconds=0.7)

CASES = [
    _case(
        "planes",
        "four unshaped planes",
        measure=_planes,
        contenders=("mrc", "mrc-one-plane"),
        figures=(goodput_against(0.95, "mrc-one-plane"),),
    ),
    _case(
        "connections",
        "256 busy connections on one endpoint",
        measure=_connections,
        contenders=("mrc", "mrc-one-connection"),
        figures=(goodput_against(0.8, "mrc-one-connection"),),
    ),
    _case(
        "idle",
        f"{_IDLE_CONNECTIONS:,} idle connections, at the costlier end",
        measure=_idle,
        contenders=("mrc",),
        figures=(
            Figure("cpu", "Share of a core", WASTE, Target(0.01)),
            Figure("memory", "Memory for each", SIZE, Target(128 * KIB)),
        ),
        seconds=2.5,
    ),
    _case(
        "large-write",
        "one write of 640 MiB at a time",
        measure=_large,
        contenders=("mrc", "mrc-64-mib"),
        figures=(
            goodput_against(0.9, "mrc-64-mib"),
            Figure("memory", "Peak memory beyond the buffers", SIZE, Target(1.1, of=("mrc-64-mib",))),
        ),
        seconds=0.4,
    ),
    _case(
        "threads",
        "`threads=2` at both ends, four connections",
        measure=_threads,
        contenders=("mrc", "mrc-one-thread"),
        figures=(GOODPUT, CPU),
    ),
    _case(
        "telemetry",
        "statistics and events read once a second",
        measure=_telemetry,
        contenders=("mrc", "mrc-unwatched"),
        figures=(goodput_against(0.98, "mrc-unwatched"), Figure("poll", "CPU time of one reading", TIME)),
        seconds=1.0,
    ),
]
