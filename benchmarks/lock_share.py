"""The share of each end's CPU time that one bulk connection spends under the engine's lock.

That bounds the cores which the connection can use. As root: python -m benchmarks.lock_share [MTU [THREADS]]
"""

import collections
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mrc
from mrc.lab import Lab, isolate

PORT, SLICE, SLICES, IN_FLIGHT, SECONDS = 4971, 8 << 20, 8, 4, 2.0
TARGET = 0.15


def run_end(threads: int, address: str | None) -> None:
    meter = ctypes.CDLL(os.environ["LD_PRELOAD"])
    meter.lock_time_share.restype = ctypes.c_double
    memory = np.ones((SLICES, SLICE), np.uint8)
    with mrc.Endpoint(None if address else PORT, threads=threads, secret="benchmark") as endpoint:
        if address:
            connection = endpoint.connect((address, PORT), retry=True)
            remote = connection.region("memory")
            meter.lock_time_start()
            rate = write_for_a_while(connection, memory, remote)
            print(f"{rate / 1e9:.1f} Gb/s; sender {meter.lock_time_share():.1%}", end="", flush=True)
            connection.send(b"").wait()
        else:
            endpoint.register(memory, name="memory")
            connection = endpoint.accept(10)
            meter.lock_time_start()
            connection.recv().wait(SECONDS + 10)
            print(f", receiver {meter.lock_time_share():.1%} (target: under {TARGET:.0%})")


def write_for_a_while(connection: mrc.Connection, memory: np.ndarray, remote: mrc.RemoteRegion) -> float:
    pending: collections.deque[mrc.Transfer[None]] = collections.deque()
    began, count = time.monotonic(), 0
    while pending or not count:
        if len(pending) < IN_FLIGHT and time.monotonic() < began + SECONDS:
            pending.append(connection.write(memory[count % SLICES], remote, offset=count % SLICES * SLICE))
            count += 1
        else:
            pending.popleft().wait(10)
    return 8 * count * SLICE / (time.monotonic() - began)


def main(mtu: str = "9000", threads: str = "1") -> None:
    isolate()
    with tempfile.TemporaryDirectory() as folder, Lab.unshaped(mtu=int(mtu)) as lab:
        meter, source = f"{folder}/lock_time.so", Path(__file__).with_name("lock_time.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", meter, source, "-ldl"], check=True)
        command = [sys.executable, "-m", "benchmarks.lock_share", "end", threads]
        a, b = lab.hosts
        variables = os.environ | {"LD_PRELOAD": meter}
        ends = b.popen(command, env=variables), a.popen([*command, b.ipv4], env=variables)
        sys.exit(max(end.wait(30) for end in ends))


if __name__ == "__main__":
    if sys.argv[1:2] == ["end"]:
        run_end(int(sys.argv[2]), next(iter(sys.argv[3:]), None))
    else:
        main(*sys.argv[1:])
