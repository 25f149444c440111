"""Builds and runs the C loops in bare/: sockets, io_uring and AF_XDP, with no protocol on top."""

import functools
import subprocess
import time
from functools import partial
from pathlib import Path

from benchmarks.case import CPU_COST, RATE, Case, Figure, RunFailed, Sample, Target, Unavailable
from benchmarks.programs import CSRC, HERE, build
from benchmarks.traffic import MIB, busy_seconds
from benchmarks.workers import PATIENCE, sleep_until
from mrc.lab import Host, Lab

_PROGRAMS = {"udp": ("sockets.c", []), "uring": ("uring.c", ["-luring"]), "xdp": ("xdp.c", [])}
LARGE_BUFFER = 4 * MIB
_WARM_UP, _REFUSED = 0.15, 3


@functools.cache
def _program(family: str) -> Path:
    own, libraries = _PROGRAMS[family]
    inputs = [HERE / "bare" / name for name in (own, "main.c", "bare.h")] + sorted(CSRC.glob("util/crc32*"))
    return build(family, inputs, libraries)


def _identity(host: Host) -> list[str]:
    mac = host.run(["cat", f"/sys/class/net/{host.nics[0].interface}/address"], check=True).stdout
    return [host.ipv4, mac.strip()]


def _answer(process: "subprocess.Popen[str]") -> str:
    assert process.stdout and process.stderr
    if line := process.stdout.readline():
        return line
    reason = process.stderr.read()
    status = process.wait(PATIENCE)
    raise Unavailable(reason) if status == _REFUSED else RunFailed(reason or f"exit status {status}")


def measure(datapath: str, seconds: float, *, mtu: int, receive_buffer: int = LARGE_BUFFER) -> Sample:
    program, payload = _program(datapath.split("-")[0]), 4096 if mtu == 9000 else 1024
    with Lab.unshaped(mtu=mtu) as lab:
        sender, receiver = lab.hosts
        words = [datapath, str(payload), str(receive_buffer), sender.nics[0].interface]
        words += _identity(sender) + _identity(receiver)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with (
            receiver.popen([program, "receive", *words], text=True, **pipes) as counting,
            sender.popen([program, "send", *words], text=True, **pipes) as sending,
        ):
            _answer(counting), _answer(sending)
            begin = time.monotonic() + _WARM_UP
            for process in counting, sending:
                print(begin, begin + seconds, file=process.stdin, flush=True)
            sleep_until(begin)
            before = busy_seconds()
            time.sleep(seconds)
            busy = busy_seconds() - before
            _answer(sending)
            if not (rate := float(_answer(counting))):
                raise RunFailed("no packet arrived")
    return {"rate": rate, "cpu": busy / (rate * seconds / 8e9)}


_RIVALS = ("uring-zero-copy", "uring-copy", "xdp-native", "xdp-generic")

CASES = [
    Case(
        f"datapaths-{mtu}",
        f"MTU {mtu}",
        "datapaths",
        partial(measure, mtu=mtu),
        ("udp-loop", *_RIVALS, "xdp-zero-copy"),
        (Figure("rate", "Goodput", RATE, Target(0.87, of=_RIVALS)), Figure("cpu", "CPU time", CPU_COST)),
        seconds=0.4,
    )
    for mtu in (9000, 1500)
]
