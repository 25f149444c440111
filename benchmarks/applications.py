"""Scattered blocks, as of a paged KV cache, and a small echo on asyncio."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import mrc.aio
from benchmarks.case import PER_SECOND, TIME, Case, Figure, RunFailed, Sample, Target, Unavailable
from benchmarks.speed import goodput_against, run_unshaped
from benchmarks.traffic import PORT, Workload
from benchmarks.workers import PATIENCE, Pipe, Worker
from benchmarks.writes import BLOCK, Blocks, Writes
from mrc.lab import Lab

_POOL = 4096 * BLOCK
_MESSAGE = bytes(range(64))
_WARM_UP = 0.1
Echo = Callable[[], Awaitable[bytes]]


def _blocks(contender: str, seconds: float, *, pulls: bool) -> Sample:
    transport = Blocks(pulls=pulls) if contender == "mrc" else Writes()
    return run_unshaped(transport, Workload(_POOL, depth=1, working_set=_POOL, drain=True), seconds)[1]


async def _serve_mrc(parent: Pipe) -> None:
    endpoint = mrc.aio.Endpoint(port=PORT)
    parent.send("ready")
    connection = await endpoint.accept()
    while True:
        await connection.send(await connection.recv())


async def _dial_mrc(address: str) -> Echo:
    connection = await mrc.aio.Endpoint().connect((address, PORT))

    async def echo() -> bytes:
        await connection.send(_MESSAGE)
        return await connection.recv()

    return echo


async def _serve_tcp(parent: Pipe) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(len(_MESSAGE)):
            writer.write(data)
            await writer.drain()

    server = await asyncio.start_server(answer, port=PORT)
    parent.send("ready")
    await server.serve_forever()


async def _dial_tcp(address: str) -> Echo:
    reader, writer = await asyncio.open_connection(address, PORT)

    async def echo() -> bytes:
        writer.write(_MESSAGE)
        await writer.drain()
        return await reader.readexactly(len(_MESSAGE))

    return echo


async def _time_echoes(dial: Callable[[str], Awaitable[Echo]], address: str, seconds: float) -> Sample:
    echo, times = await dial(address), []
    before = time.monotonic()
    begin = before + _WARM_UP
    while before < begin + seconds:
        if await echo() != _MESSAGE:
            raise RunFailed("an echo came back changed")
        now = time.monotonic()
        if now > begin:
            times.append(now - before)
        before = now
    return {"echoes": len(times) / sum(times), "p50": statistics.median(times)}


def _echo(contender: str, seconds: float) -> Sample:
    try:
        import uvloop
    except ImportError:
        raise Unavailable("uvloop is not installed") from None
    serve: Callable[[Pipe], Coroutine[Any, Any, None]] = _serve_mrc if contender == "mrc" else _serve_tcp
    dial = _dial_mrc if contender == "mrc" else _dial_tcp
    with Lab.unshaped() as lab, Worker(lab.hosts[1], lambda parent: uvloop.run(serve(parent))) as server:
        server.receive()
        timing = partial(_time_echoes, dial, lab.hosts[1].ipv4, seconds)
        with Worker(lab.hosts[0], lambda _: uvloop.run(timing())) as client:
            sample: Sample = client.receive(seconds + PATIENCE)
            return sample


CASES = [
    *(
        Case(
            f"{verb}-blocks",
            f"`{verb}_blocks`, 4,096 scattered blocks of 32 KiB",
            "applications",
            partial(_blocks, pulls=verb == "read"),
            ("mrc", "mrc-one-write"),
            (goodput_against(0.8, "mrc-one-write"),),
            seconds=0.5,
        )
        for verb in ("write", "read")
    ),
    Case(
        "echo",
        "a 64-byte echo with `mrc.aio` on uvloop",
        "applications",
        _echo,
        ("mrc", "tcp-streams"),
        (
            Figure("echoes", "Round trips", PER_SECOND, Target(0.8, of=("tcp-streams",))),
            Figure("p50", "Their median", TIME),
        ),
        seconds=0.5,
    ),
]
