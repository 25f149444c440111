"""python -m benchmarks.soak: verified traffic under random faults. Memory and descriptors must stay flat."""

import argparse
import collections
import contextlib
import ctypes
import itertools
import json
import os
import random
import statistics
import struct
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import mrc
from benchmarks.case import RunFailed
from benchmarks.workers import PATIENCE, Pipe, Worker
from mrc._tools.command import FAILED, Parser, UsageError, run_command
from mrc._util.units import format_size, parse_rate
from mrc.lab import Fault, Lab, isolate

PORT, SECRET = 4971, "soak"
LANES = 3  # connections at once: one lasts the whole run, and the others come and go
LARGEST = 1 << 20
ALLOWED_GROWTH = 2 << 20
WRITE, READ, ECHO = range(3)
REQUEST = struct.Struct(">BII")  # kind, seed, size

# Two strike at a time, so two of the four planes survive all but the blackout.
FAULTS: dict[str, Callable[[Lab, random.Random], Fault]] = {
    "loss": lambda lab, dice: lab.drop(dice.uniform(0.005, 0.05)),
    "heavy loss": lambda lab, dice: dice.choice(lab.planes).drop(0.3),
    "black hole": lambda lab, dice: dice.choice(lab.planes).black_hole(),
    "one-way hole": lambda lab, dice: dice.choice(dice.choice(lab.hosts).nics).inbound.black_hole(),
    "MTU hole": lambda lab, dice: dice.choice(lab.planes).mtu_black_hole(1500),
    "duplication": lambda lab, dice: dice.choice(lab.planes).duplicate(0.2),
    "corruption": lambda lab, dice: dice.choice(lab.planes).corrupt(0.1),
    "delay": lambda lab, dice: dice.choice(lab.planes).delay(dice.uniform(0.001, 0.03)),
    "reordering": lambda lab, dice: dice.choice(lab.planes).reorder(0.2),
    "flap": lambda lab, dice: dice.choice(lab.planes).flap(0.05, 0.1),
    "unplugged": lambda lab, dice: dice.choice(dice.choice(lab.hosts).nics).unplug(),
    "link down": lambda lab, dice: dice.choice(dice.choice(lab.hosts).nics).down(),
    "blackout": lambda lab, dice: lab.black_hole(),
}
_LINK_FAULTS = ("unplugged", "link down")  # these count outages, not packets


class Usage(NamedTuple):
    memory: int
    descriptors: int


def _usage() -> Usage:
    with contextlib.suppress(AttributeError):  # glibc keeps megabytes of freed memory, which is no leak
        ctypes.CDLL(None).malloc_trim(0)
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return Usage((resident - shared) * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd")))


def _pattern(seed: int, size: int) -> bytes:
    return random.Random(seed).randbytes(size)


def _verify(got: bytes | bytearray, seed: int, size: int) -> None:
    if got != _pattern(seed, size):
        raise RunFailed(f"wrong data in the transfer of {size} bytes with seed {seed}")


def _answer(endpoint: mrc.Endpoint, connection: mrc.Connection, request: bytes) -> None:
    kind, seed, size = REQUEST.unpack(request)
    if kind == ECHO:
        connection.send(connection.recv().wait(PATIENCE))
        return
    memory = bytearray(size if kind == WRITE else _pattern(seed, size))
    with endpoint.register(memory, name=str(seed), access="rw"):
        if connection.notification(PATIENCE) != (seed, size if kind == WRITE else 0):
            raise RunFailed(f"the wrong notification ended the transfer with seed {seed}")
        _verify(memory, seed, size)
    connection.send(b"verified")


def _exchange(connection: mrc.Connection, dice: random.Random) -> int:
    kind, seed, size = dice.randrange(3), dice.getrandbits(32), int(LARGEST ** (dice.random() ** 0.3))
    connection.send(REQUEST.pack(kind, seed, size))
    if kind == ECHO:
        connection.send(_pattern(seed, size))
        _verify(connection.recv().wait(PATIENCE), seed, size)
        return size
    remote, into = connection.region(str(seed), PATIENCE), bytearray(size)
    if kind == READ:
        connection.read(remote, into).wait(PATIENCE)
        _verify(into, seed, size)
    connection.write(_pattern(seed, size) if kind == WRITE else b"", remote, notify=seed)
    connection.recv().wait(PATIENCE)
    return size


def _watch(lanes: Sequence[futures.Future[Any]], seconds: float) -> list[Usage]:
    """Samples this process until the time is up, or raises what a lane raises."""
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        for lane in futures.wait(lanes, min(0.5, seconds / 40), futures.FIRST_EXCEPTION).done:
            lane.result()
        samples.append(_usage())
    return samples


def _serve(pipe: Pipe, seconds: float) -> None:
    endpoint = mrc.Endpoint(PORT, secret=SECRET)

    def lane() -> None:
        while True:
            with endpoint.accept() as connection, contextlib.suppress(mrc.ConnectionClosed):
                while request := connection.recv().wait():
                    _answer(endpoint, connection, request)

    # A spare for each lane, whose last connection may still be closing.
    pool = futures.ThreadPoolExecutor(2 * LANES)
    lanes = [pool.submit(lane) for _ in range(2 * LANES)]
    pipe.send(_watch(lanes, seconds))
    pipe.recv()  # keeps serving until the parent ends it


def _dial(pipe: Pipe, address: str, seconds: float, seed: int) -> collections.Counter[str]:
    endpoint, end = mrc.Endpoint(secret=SECRET), time.monotonic() + seconds

    def lane(number: int) -> collections.Counter[str]:
        dice, totals = random.Random(f"{seed} {number}"), collections.Counter[str]()
        while time.monotonic() < end:
            with endpoint.connect(address, PATIENCE) as connection:
                left = dice.randrange(1, 30) if number else sys.maxsize
                while (left := left - 1) >= 0 and time.monotonic() < end:
                    totals.update(transfers=1, bytes=_exchange(connection, dice))
                connection.send(b"").wait(PATIENCE)
                totals.update(connections=1, packets_resent=connection.stats().packets_resent)
                if dice.random() < 0.5:
                    connection.abort()
        return totals

    pool = futures.ThreadPoolExecutor(LANES)
    lanes = [pool.submit(lane, number) for number in range(LANES)]
    pipe.send(_watch(lanes, seconds))
    return sum((lane.result() for lane in lanes), collections.Counter[str]())


def _shuffled(dice: random.Random) -> Iterator[str]:
    return itertools.chain.from_iterable(dice.sample(list(FAULTS), len(FAULTS)) for _ in itertools.count())


def _torment(lab: Lab, seconds: float, seed: int) -> collections.Counter[str]:
    """Returns how many faults of each kind took effect."""
    dice, struck, end = random.Random(seed), collections.Counter[str](), time.monotonic() + seconds
    names = _shuffled(dice)
    while time.monotonic() < end:
        faults = {name: FAULTS[name](lab, dice) for name in {next(names), next(names)}}
        time.sleep(dice.uniform(0.2, 1.5))
        lab.heal()
        struck.update(
            name for name, f in faults.items() if (f.outages if name in _LINK_FAULTS else f.packets)
        )
        time.sleep(dice.uniform(0, 0.5))
    return struck


def growth(samples: Sequence[Usage]) -> dict[str, int]:
    """Compares the last quarter of the run with the second, the first being the warm-up."""
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    memory = [int(statistics.median(sample.memory for sample in part)) for part in (early, late)]
    descriptors = [min(sample.descriptors for sample in part) for part in (early, late)]
    return {
        "memory": memory[1],
        "memory_growth": memory[1] - memory[0],
        "descriptors": descriptors[1],
        "descriptor_growth": descriptors[1] - descriptors[0],
    }


def complaints(host: str, change: dict[str, int]) -> Iterator[str]:
    if change["memory_growth"] > ALLOWED_GROWTH:
        yield f"the {host}'s memory grew by {format_size(change['memory_growth'])}"
    if change["descriptor_growth"] > 0:
        yield f"the {host} gained {change['descriptor_growth']} descriptors"


def soak(rate: int, seconds: float, seed: int) -> dict[str, Any]:
    isolate()
    with Lab(rate=rate) as lab:
        address = ",".join(f"{nic.ipv4}:{PORT}" for nic in lab.hosts[1].nics)
        with (
            Worker(lab.hosts[1], _serve, seconds) as server,
            Worker(lab.hosts[0], _dial, address, seconds, seed) as client,
        ):
            struck = _torment(lab, seconds, seed)
            hosts = {"server": growth(server.receive()), "client": growth(client.receive())}
            return {**client.receive(), "faults": dict(struck), **hosts}


def _run(arguments: argparse.Namespace) -> int:
    seconds, seed = arguments.seconds, arguments.seed
    if not 1 <= seconds <= 1e6:
        raise UsageError(f"--seconds is {seconds:g}; allowed: 1 to 1000000")
    try:
        report = {
            "schema_version": 1,
            "seconds": seconds,
            "seed": seed,
            **soak(arguments.rate, seconds, seed),
        }
    except RunFailed as failure:
        raise mrc.Error(str(failure)) from None
    problems = [problem for host in ("server", "client") for problem in complaints(host, report[host])]
    if not report["faults"] or not report["packets_resent"]:
        problems.append("no fault touched the traffic")
    if problems:
        report["error"] = "; ".join(problems)
    print(json.dumps(report) if arguments.json else "\n".join(f"{k}: {v}" for k, v in report.items()))
    return FAILED if problems else 0


def main(words: Sequence[str]) -> int:
    parser = Parser(prog="python -m benchmarks.soak", description=__doc__.partition(": ")[2])
    parser.add_argument("-t", "--seconds", type=float, default=600, help="how long to run (default: 600)")
    parser.add_argument("--rate", type=parse_rate, default="100M", help="of each plane (default: 100M)")
    parser.add_argument("--seed", type=int, default=1, help="picks the faults and the traffic (default: 1)")
    parser.add_argument("-J", "--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=_run)
    return run_command(parser, words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
