"""Peers that come with their own benchmark programs: UCX over TCP, and libfabric's reliable UDP."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.case import RunFailed, Sample, Unavailable
from benchmarks.tcp import run_ip
from benchmarks.traffic import PORT
from benchmarks.workers import PATIENCE
from mrc.lab import Host, Lab

# Both programs take a count and not a time, so these guesses of bytes per second set how long they run.
_UCX_PACE, _RXD_PACE = 3e9, 3e8
_LISTEN = "0A"


def _is_listening(host: Host) -> bool:
    with host.enter():
        rows = [line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines()]
    return any(row[1].endswith(f":{PORT:04X}") and row[3] == _LISTEN for row in rows)


def _run_pair(lab: Lab, server: list[str], client: list[str], settings: dict[str, str]) -> list[str]:
    """The words of the client's last line."""
    if shutil.which(server[0]) is None:
        raise Unavailable(f"{server[0]} is not on PATH")
    near, far = lab.hosts
    environment, deadline = {**os.environ, **settings}, time.monotonic() + PATIENCE
    serving = far.popen(server, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not _is_listening(far):
        if serving.poll() is not None or time.monotonic() > deadline:
            raise RunFailed(f"{server[0]} did not start listening")
        time.sleep(0.005)
    try:
        done = near.run(client, env=environment, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise RunFailed(f"{client[0]} did not finish within {PATIENCE:g} s") from None
    if done.returncode != 0 or not done.stdout.strip():
        raise RunFailed(f"{client[0]} ended with status {done.returncode}: {done.stderr[-200:]}")
    return str(done.stdout).strip().splitlines()[-1].replace(",", " ").split()


def _ucx_mode(lab: Lab, mode: str, size: int, depth: int, seconds: float) -> float:
    interface = lab.hosts[0].nics[0].interface
    server = ["ucx_perftest", "-p", str(PORT)]
    test = f"{mode} -s {size} -O {depth} -n {round(seconds * _UCX_PACE / size)} -w {depth * 4} -f -v".split()
    settings = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": interface}
    columns = _run_pair(lab, server, [*server, lab.hosts[1].ipv4, *test], settings)
    return float(columns[5]) * 2**20 * 8  # The overall bandwidth, in MiB/s.


def ucx(lab: Lab, size: int, depth: int, seconds: float) -> Sample:
    """The better of its two fastest modes. It has no setting for CUBIC, so the routes ask for it."""
    interface = lab.hosts[0].nics[0].interface
    for host, peer in lab.hosts, lab.hosts[::-1]:
        run_ip(host, [f"route add {peer.ipv4} dev {interface} congctl cubic"])
    modes = "-t tag_bw", f"-t put_bw -x tcp -d {interface} -D zcopy"
    return {"rate": max(_ucx_mode(lab, mode, size, depth, seconds / len(modes)) for mode in modes)}


def rxd(lab: Lab, size: int, seconds: float) -> Sample:
    """A ping-pong is all that its program offers. The rate counts both directions."""
    rounds = max(1, round(seconds * _RXD_PACE / size / 2))
    common = ["fi_pingpong", "-p", "udp;ofi_rxd", "-e", "rdm", "-S", str(size), "-I", str(rounds)]
    settings = {"FI_UDP_IFACE": lab.hosts[0].nics[0].interface}
    server, client = [*common, "-B", str(PORT)], [*common, "-P", str(PORT), lab.hosts[1].ipv4]
    return {"rate": float(_run_pair(lab, server, client, settings)[5]) * 8e6}  # MB/s
