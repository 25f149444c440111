"""One program on asyncio's streams, over mrc and over TCP."""

import asyncio
import statistics
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import mrc.aio
from benchmarks.case import SHARE, TIME, Case, Figure, RunFailed, Sample, Target, Unavailable
from benchmarks.fabric import WARM_UP, capacity
from benchmarks.traffic import MIB, PORT
from benchmarks.workers import PATIENCE, Pipe, Worker
from mrc.lab import Lab

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter
Role = Callable[[Reader, Writer, float], Coroutine[Any, Any, float | None]]

_MESSAGE = bytes(range(64))
_MODULES: dict[str, Any] = {"mrc": mrc.aio, "tcp-streams": asyncio}


async def _echo(reader: Reader, writer: Writer, _: float) -> None:
    while data := await reader.read(len(_MESSAGE)):
        writer.write(data)
        await writer.drain()


async def _time_echoes(reader: Reader, writer: Writer, seconds: float) -> float:
    times, end = [], time.monotonic() + seconds
    while (before := time.monotonic()) < end:
        writer.write(_MESSAGE)
        await writer.drain()
        if await reader.readexactly(len(_MESSAGE)) != _MESSAGE:
            raise RunFailed("an echo came back changed")
        times.append(time.monotonic() - before)
    return statistics.median(times)


async def _pour(_: Reader, writer: Writer, __: float) -> None:
    block = bytes(MIB)
    with suppress(ConnectionError):
        while True:
            writer.write(block)
            await writer.drain()


async def _time_reading(reader: Reader, _: Writer, seconds: float) -> float:
    async def read_for(duration: float) -> float:
        size, began = 0, time.monotonic()
        while (elapsed := time.monotonic() - began) < duration:
            size += len(await reader.read(MIB))
        return size * 8 / elapsed

    await read_for(WARM_UP)
    return await read_for(seconds)


def _run(lab: Lab, contender: str, loop: str, serve: Role, ask: Role, seconds: float) -> float:
    try:
        run = __import__(loop).run
    except ImportError:
        raise Unavailable(f"{loop} is not installed") from None
    module = _MODULES[contender]

    async def server(parent: Pipe) -> None:
        listening = await module.start_server(
            lambda reader, writer: serve(reader, writer, seconds), port=PORT
        )
        parent.send("ready")
        await listening.serve_forever()

    async def client(parent: Pipe) -> None:
        reader, writer = await module.open_connection(lab.hosts[1].ipv4, PORT)
        parent.send(await ask(reader, writer, seconds))
        await asyncio.Event().wait()

    with Worker(lab.hosts[1], lambda parent: run(server(parent))) as far:
        far.receive()
        with Worker(lab.hosts[0], lambda parent: run(client(parent))) as near:
            return float(near.receive(seconds + PATIENCE))


def _round_trip(contender: str, seconds: float, *, loop: str) -> Sample:
    with Lab.unshaped() as lab:
        return {"p50": _run(lab, contender, loop, _echo, _time_echoes, seconds)}


def _bulk(contender: str, seconds: float) -> Sample:
    with Lab.reference() as lab:
        return {"share": _run(lab, contender, "asyncio", _pour, _time_reading, seconds) / capacity(lab)}


CASES = [
    *(
        Case(
            f"stream-echo-{loop}",
            f"a 64-byte echo on streams, with {loop}'s loop, on the unshaped link",
            "jobs",
            partial(_round_trip, loop=loop),
            tuple(_MODULES),
            (Figure("p50", "Median round trip", TIME, Target(1.5, of=("tcp-streams",))),),
            seconds=0.5,
        )
        for loop in ("asyncio", "uvloop")
    ),
    Case(
        "stream-bulk",
        "one stream, in writes of 1 MiB",
        "jobs",
        _bulk,
        tuple(_MODULES),
        (Figure("share", "Goodput, share of 2 Gb/s", SHARE, Target(0.90)),),
        seconds=1.5,
    ),
]
