"""Peers for the tests: in this process, or in another."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import textwrap
import threading
import time
from typing import NamedTuple

import numpy as np

import mrc
import mrc.aio

PATIENCE = 30


class Pair(NamedTuple):
    client: mrc.Endpoint
    server: mrc.Endpoint
    outgoing: mrc.Connection
    incoming: mrc.Connection

    def share(self, buffer, access="rw"):
        """Registers `buffer` at the server, and returns the client's handle for it."""
        return mrc.RemoteRegion.from_token(self.server.register(buffer, access=access).token)


def join(client, server, host="127.0.0.1"):
    return client.connect((host, server.port), timeout=PATIENCE), server.accept(timeout=PATIENCE)


def abandon(endpoint):
    """Closes without waiting for work or complaining of it."""
    with contextlib.suppress(KeyboardInterrupt), endpoint:
        raise KeyboardInterrupt


@contextlib.asynccontextmanager
async def connected(**options):
    """On asyncio: a server, and both ends of a connection to it."""
    async with mrc.aio.Endpoint(0, **options) as server, mrc.aio.Endpoint(**options) as client:
        yield server, *await asyncio.gather(client.connect(f"localhost:{server.port}"), server.accept())


def noise(size, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8).copy()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


@contextlib.contextmanager
def signals(handler):
    """Sends this thread a signal every millisecond. Not SIGALRM, which is pytest-timeout's."""
    stop, waiter = threading.Event(), threading.get_ident()

    def pester():
        while not stop.wait(0.001):
            signal.pthread_kill(waiter, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, handler)
    thread = threading.Thread(target=pester)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        signal.signal(signal.SIGUSR1, previous)


@contextlib.contextmanager
def script(source, *arguments):
    """Runs Python source in a process whose streams are pipes, and kills it afterwards."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    """What the process printed, once it has exited cleanly and silently."""
    output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, "")
    return output
