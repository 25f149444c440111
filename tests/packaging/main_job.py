"""Tries an installed mrc on a copy, a version of weights and a stream. cibuildwheel runs this too."""

import asyncio
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import mrc.aio
import mrc.weights

DATA, OPTIONS = os.urandom(8 << 20), {"interfaces": "lo", "secret": os.urandom(16)}


def copy():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a").write_bytes(DATA)
        subprocess.run(
            [Path(sysconfig.get_path("scripts"), "mrc"), "cp", "-q", "a", "b"], cwd=folder, check=True
        )
        assert Path(folder, "b").read_bytes() == DATA


def publish():
    with (
        mrc.weights.Publisher(0, **OPTIONS) as publisher,
        mrc.weights.Subscriber(publisher.address, **OPTIONS) as subscriber,
    ):
        publisher.publish({"data": np.frombuffer(DATA, np.uint8)})
        assert subscriber.receive(30)["data"].tobytes() == DATA


async def stream():
    def answer(_, writer):
        writer.write(DATA)
        writer.close()

    async with await mrc.aio.start_server(answer, **OPTIONS) as server:
        reader, writer = await mrc.aio.open_connection("127.0.0.1", server.endpoint.port, **OPTIONS)
        assert await reader.read() == DATA
        writer.close()


if __name__ == "__main__":
    copy()
    publish()
    asyncio.run(stream())
    print(mrc.__file__)
