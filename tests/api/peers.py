"""Peers for the tests: in this process, or in another."""

import contextlib
import subprocess
import sys
import textwrap
import time
from typing import NamedTuple

import numpy as np

import mrc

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


def noise(size, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8).copy()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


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
