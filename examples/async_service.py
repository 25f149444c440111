"""An asyncio service on uvloop that returns the SHA-256 of each message, for any number of clients.

python async_service.py serve PORT
python async_service.py ask HOST:PORT TEXT [TEXT ...]
"""

import asyncio
import contextlib
import hashlib
import sys

import uvloop

import mrc.aio

LARGEST_REQUEST = 1 << 20


async def answer(connection: mrc.aio.Connection) -> None:
    request = memoryview(bytearray(LARGEST_REQUEST))  # a client cannot make us allocate more
    async with connection:
        with contextlib.suppress(mrc.Error):  # it has left, died or sent too much
            while True:
                size = await connection.recv(into=request)
                await connection.send(hashlib.sha256(request[:size]).digest())


async def serve(port: int) -> None:
    async with mrc.aio.Endpoint(port=port) as endpoint, asyncio.TaskGroup() as clients:
        print(f"listening on port {endpoint.port}", flush=True)
        while True:
            clients.create_task(answer(await endpoint.accept()))


async def ask(address: str, texts: list[str]) -> None:
    async with mrc.aio.Endpoint() as endpoint:
        connection = await endpoint.connect(address, retry=True)
        sends = [connection.send(text.encode()) for text in texts]  # all start now
        for text in texts:
            print((await connection.recv().wait(timeout=10)).hex(), text)
        await asyncio.gather(*sends)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", port]:
            with contextlib.suppress(KeyboardInterrupt):
                uvloop.run(serve(int(port)))
        case ["ask", address, *texts]:
            uvloop.run(ask(address, texts))
        case _:
            sys.exit(__doc__)
