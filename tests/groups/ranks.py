"""Ranks for tests: threads where only results matter, processes where a rank dies or has variables."""

import contextlib
import multiprocessing.connection
import os
import random
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import mrc
from mrc._collectives import shared_endpoint
from mrc._collectives.launch import Launch

TIMEOUT = 30
EXAMPLES = Path(__file__).parents[2] / "examples"


def free_port(kind=socket.SOCK_DGRAM):
    """Below the ephemeral range, so that no other endpoint is given it before it is used."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with socket.socket(type=kind) as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def launcher_variables(rank, size, port, host="127.0.0.1"):
    values = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": host, "MASTER_PORT": port}
    return {name: str(value) for name, value in values.items()}


def in_threads(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


@contextlib.contextmanager
def local_groups(size, timeout=TIMEOUT, hosts=None):
    """Every rank of one group. Calls return at once, so one thread can play them all.

    `hosts` has a name for each rank's host, as far as the algorithms are concerned.
    """
    port, own = free_port(), threading.local()

    def join(rank):
        own.host = hosts[rank] if hosts else "one"
        launch = Launch(rank, size, "127.0.0.1", port)
        return mrc.Group._join(launch, timeout, interfaces="127.0.0.1", paths=16)

    with mock.patch.object(shared_endpoint, "_host_identity", lambda _: own.host):
        groups = in_threads(join, range(size))
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(group) for group in groups]


def results(handles):
    return [handle.wait(TIMEOUT) for handle in list(handles)]


def _serve(pipe, variables):
    os.environ.update(variables)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except BaseException as error:
            pipe.send((error, traceback.format_exc()))


class Rank:
    """A process that runs the functions it is given."""

    def __init__(self, context, variables):
        self._pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, variables))
        self.process.start()
        far_end.close()

    def fileno(self):
        return self._pipe.fileno()

    def start(self, function, *arguments):
        self._pipe.send((function, arguments))

    def is_busy(self, seconds):
        return not self._pipe.poll(seconds)

    def outcome(self):
        assert not self.is_busy(TIMEOUT), "the rank hangs"
        return self._pipe.recv()

    def result(self):
        value, trace = self.outcome()
        assert trace is None, trace
        return value

    def error(self):
        value, trace = self.outcome()
        assert trace is not None, f"the rank returned {value!r}"
        return value

    def run(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()


@contextlib.contextmanager
def processes(size, context=None, **variables):
    """One process per rank, with a launcher's variables. They keep to loopback."""
    context, port, ranks = context or multiprocessing.get_context("fork"), free_port(), []
    try:
        for rank in range(size):
            own = launcher_variables(rank, size, port) | {"MRC_INTERFACES": "127.0.0.1"} | variables
            ranks.append(Rank(context, own))
        yield list(ranks)  # a copy, so that a rank that a test takes out is still killed
    finally:
        for rank in ranks:
            rank.process.kill()
            rank.process.join()


def on_all(ranks, function, *arguments):
    for rank in ranks:
        rank.start(function, *arguments)
    values = {}
    while busy := [rank for rank in ranks if rank not in values]:
        # In the order they finish, since the others may be waiting for one that has failed.
        ready = multiprocessing.connection.wait(busy, TIMEOUT)
        assert ready, "the ranks hang"
        values |= {rank: rank.result() for rank in ready}
    return [values[rank] for rank in ranks]


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=TIMEOUT / 2)
    return done.returncode, done.stdout, done.stderr
