"""The share of each end's CPU time that one bulk connection spends under the engine's lock.

That bounds the cores which the connection can use.
"""

import collections
import ctypes
import os
import subprocess
import sys
import time

import numpy as np

import mrc
from benchmarks import programs
from benchmarks.case import WASTE, Case, Figure, RunFailed, Sample, Target
from mrc.lab import Lab

_PORT, _SLICE, _SLICES, _IN_FLIGHT = 4971, 8 << 20, 8, 4
_PATIENCE = 10


def _write(connection: mrc.Connection, memory: np.ndarray, seconds: float) -> None:
    remote = connection.region("memory")
    pending: collections.deque[mrc.Transfer[None]] = collections.deque()
    end, count = time.monotonic() + seconds, 0
    while pending or not count:
        if len(pending) < _IN_FLIGHT and time.monotonic() < end:
            pending.append(connection.write(memory[count % _SLICES], remote, offset=count % _SLICES * _SLICE))
            count += 1
        else:
            pending.popleft().wait(_PATIENCE)
    connection.send(b"").wait(_PATIENCE)


def _run_end(seconds: str, address: str = "") -> None:
    meter = ctypes.CDLL(os.environ["LD_PRELOAD"])
    meter.lock_time_share.restype = ctypes.c_double
    memory = np.ones((_SLICES, _SLICE), np.uint8)
    with mrc.Endpoint(None if address else _PORT, secret="benchmark") as endpoint:
        endpoint.register(memory, name="memory")
        connection = endpoint.connect((address, _PORT), retry=True) if address else endpoint.accept(_PATIENCE)
        meter.lock_time_start()
        if address:
            _write(connection, memory, float(seconds))
        else:
            connection.recv().wait(float(seconds) + _PATIENCE)
        print(meter.lock_time_share())


def _measure(contender: str, seconds: float) -> Sample:
    meter = programs.build("lock_time.so", [programs.HERE / "lock_time.c"], ["-shared", "-fPIC", "-ldl"])
    command = [sys.executable, "-m", "benchmarks.lock_share", str(seconds)]
    variables = os.environ | {"LD_PRELOAD": str(meter)}
    with Lab.unshaped() as lab:
        a, b = lab.hosts
        ends = {
            name: host.popen(
                [*command, *words], env=variables, cwd=programs.HERE.parent, stdout=subprocess.PIPE
            )
            for name, host, words in (("receiver", b, []), ("sender", a, [b.ipv4]))
        }
        shares = {name: end.communicate(timeout=seconds + 3 * _PATIENCE)[0] for name, end in ends.items()}
    if any(end.returncode for end in ends.values()):
        raise RunFailed("an end failed")
    return {name: float(share) for name, share in shares.items()}


CASES = [
    Case(
        "lock",
        "one bulk connection: time under the engine's lock",
        "scaling",
        _measure,
        contenders=("mrc",),
        figures=(
            Figure("sender", "Share of the sender's CPU time", WASTE, Target(0.15)),
            Figure("receiver", "Share of the receiver's CPU time", WASTE, Target(0.15)),
        ),
        seconds=2.0,
    )
]

if __name__ == "__main__":
    _run_end(*sys.argv[1:])
