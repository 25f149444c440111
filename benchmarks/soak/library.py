"""Writes, reads and messages, on connections that come and go."""

import collections
import contextlib
import random
import struct
import sys
import time
from collections.abc import Iterator
from concurrent import futures

import mrc
from benchmarks.case import RunFailed
from benchmarks.soak.part import SECRET, Outcome, Run, from_all, random_size
from benchmarks.soak.usage import watch
from benchmarks.workers import PATIENCE, Pipe, Worker
from mrc.lab import Lab

PORT = 4971
LANES = 3  # connections at once: one lasts the whole run, and the others come and go
WRITE, READ, ECHO = range(3)
REQUEST = struct.Struct(">BII")  # kind, seed, size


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
    kind, seed, size = dice.randrange(3), dice.getrandbits(32), random_size(dice)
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


def _serve(pipe: Pipe, seconds: float) -> None:
    endpoint = mrc.Endpoint(PORT, secret=SECRET)
    pipe.recv()

    def lane() -> None:
        while True:
            with endpoint.accept() as connection, contextlib.suppress(mrc.ConnectionClosed):
                while request := connection.recv().wait():
                    _answer(endpoint, connection, request)

    # A spare for each lane, whose last connection may still be closing.
    pool = futures.ThreadPoolExecutor(2 * LANES)
    lanes = [pool.submit(lane) for _ in range(2 * LANES)]
    pipe.send(watch(lanes, seconds))
    pipe.recv()  # keeps serving until the parent ends it


def _dial(pipe: Pipe, address: str, seconds: float, seed: int) -> collections.Counter[str]:
    pipe.recv()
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
    pipe.send(watch(lanes, seconds))
    return sum((lane.result() for lane in lanes), collections.Counter[str]())


@contextlib.contextmanager
def library(lab: Lab, seconds: float, seed: int) -> Iterator[Run]:
    address = ",".join(f"{nic.ipv4}:{PORT}" for nic in lab.hosts[1].nics)
    with (
        Worker(lab.hosts[1], _serve, seconds) as server,
        Worker(lab.hosts[0], _dial, address, seconds, seed) as client,
    ):

        def run() -> Outcome:
            server.send("go")
            client.send("go")
            processes = dict(
                zip(("server", "client"), from_all([server, client], seconds + PATIENCE), strict=True)
            )
            return Outcome(client.receive(), processes)

        yield run
