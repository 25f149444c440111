"""Runs functions in processes on lab hosts. They are forked, so that a run starts in milliseconds."""

import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self

from benchmarks.case import RunFailed
from mrc.lab import Host

Pipe = Connection
PATIENCE = 30.0
"""Seconds that anything may take beyond its planned time before the run counts as failed."""


def _serve(host: Host, function: Callable[..., object], parent: Pipe, arguments: tuple[object, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    try:
        with host.enter():
            parent.send(function(parent, *arguments))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[1]
        parent.send(RunFailed(f"{type(error).__name__} in {place.name} on {host.name}: {error}"))


class Worker:
    """Calls `function(pipe, *arguments)` on a host. `receive` gives what it sends, then its result."""

    def __init__(self, host: Host, function: Callable[..., object], *arguments: object) -> None:
        self._name = f"the worker on {host.name}"
        self._pipe, far_end = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self._process = fork.Process(target=_serve, args=(host, function, far_end, arguments))
        self._process.start()
        far_end.close()

    def send(self, message: object) -> None:
        self._pipe.send(message)

    def receive(self, timeout: float = PATIENCE) -> Any:
        if not self._pipe.poll(timeout):
            raise RunFailed(f"{self._name} said nothing for {timeout:g} s")
        try:
            message = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            self._process.join()
            raise RunFailed(f"{self._name} ended with status {self._process.exitcode}") from None
        if isinstance(message, RunFailed):
            raise message
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def sleep_until(moment: float) -> None:
    """`moment` is on `time.monotonic`, which all the hosts share."""
    time.sleep(max(0.0, moment - time.monotonic()))
