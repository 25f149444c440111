"""`mrc cp` beside rsync, both through a real sshd, and beside tar over a bare TCP connection."""

import filecmp
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks.case import SHARE, TIME, Case, Figure, RunFailed, Sample, Target, Unavailable
from benchmarks.fabric import capacity, prove
from benchmarks.sshd import start_sshd
from benchmarks.traffic import MIB, PORT
from benchmarks.workers import PATIENCE
from mrc.lab import Lab

_SHARDS, _SMALL_FILES, _FOLDERS = 4, 20_000, 100
_BYTES_PER_SECOND = 256 * MIB  # about what the reference fabric carries
_COMMANDS = {
    "mrc": [sys.executable, "-m", "mrc.cli", "cp", "--json", "-r", "tree", "far:"],
    "rsync": ["rsync", "-a", "tree", "far:"],
}


def _shards(tree: Path, seconds: float) -> None:
    block = os.urandom(MIB)
    for index in range(_SHARDS):
        with open(tree / f"shard-{index}", "wb") as shard:
            shard.writelines([block] * max(1, round(seconds * _BYTES_PER_SECOND / MIB / _SHARDS)))


def _small_files(tree: Path, _: float) -> None:
    for folder in range(_FOLDERS):
        (tree / str(folder)).mkdir()
        for index in range(_SMALL_FILES // _FOLDERS):
            (tree / str(folder) / str(index)).write_bytes(os.urandom(4096))


def _start_tar(lab: Lab, folder: Path) -> subprocess.Popen[bytes]:
    near, far = lab.hosts
    with far.enter():
        listener = socket.create_server((far.ipv4, PORT))
    with (
        listener,
        near.enter(),
        socket.create_connection((far.ipv4, PORT)) as out,
        listener.accept()[0] as into,
    ):
        near.popen(["tar", "c", "tree"], cwd=folder, stdout=out)
        return far.popen(["tar", "x"], cwd=folder / "far", stdin=into)


def _copy(
    contender: str, seconds: float, *, fill: Callable[[Path, float], None], cut: bool = False
) -> Sample:
    if contender == "rsync" and shutil.which("rsync") is None:
        raise Unavailable("rsync is not on PATH")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name, Lab.reference() as lab:
        folder = Path(name)
        tree, copied = folder / "tree", folder / "far" / "tree"
        environment = start_sshd(folder, {"far": lab.hosts[1]})
        tree.mkdir()
        fill(tree, seconds)
        files = [path.relative_to(tree) for path in tree.rglob("*") if path.is_file()]
        size = sum((tree / path).stat().st_size for path in files)
        began = time.monotonic()
        if contender == "tar-tcp":
            process = _start_tar(lab, folder)
        else:
            process = lab.hosts[0].popen(
                _COMMANDS[contender], cwd=folder, env=environment, stdout=subprocess.PIPE
            )
        while cut and process.poll() is None and lab.hosts[1].nics[0].counters().rx_bytes < size / 16:
            time.sleep(0.01)
        with lab.planes[0].black_hole() if cut else nullcontext() as hole:
            try:
                output = process.communicate(timeout=PATIENCE + 5 * seconds)[0]
            except subprocess.TimeoutExpired:
                raise RunFailed("the copy did not finish") from None
            elapsed = time.monotonic() - began
        if hole:
            prove(hole)
        if process.returncode or not all(filecmp.cmp(tree / each, copied / each, False) for each in files):
            raise RunFailed(f"the copy is wrong; it ended with status {process.returncode}")
        sample = {"time": elapsed, "share": size * 8 / elapsed / capacity(lab)}
        if contender == "mrc":
            sample["connected"] = sample["share"] * elapsed / json.loads(output)["transfer_seconds"]
        return sample


_EVERYBODY = "mrc", "rsync", "tar-tcp"
_TIME = Figure("time", "The whole command", TIME)

CASES = [
    Case(
        "cp-large",
        "`mrc cp`, four files of 256 MiB",
        "jobs",
        partial(_copy, fill=_shards),
        _EVERYBODY,
        (
            _TIME,
            Figure("share", "Share of 2 Gb/s, with the login", SHARE),
            Figure("connected", "Share of 2 Gb/s, once connected", SHARE, Target(0.92)),
        ),
        seconds=4.0,
    ),
    Case(
        "cp-cut",
        "the same; a quarter of the way, the plane of the ssh session goes silent",
        "jobs",
        partial(_copy, fill=_shards, cut=True),
        ("mrc",),
        (_TIME,),
        seconds=4.0,
    ),
    Case(
        "cp-small",
        "`mrc cp`, 20,000 files of 4 KiB",
        "jobs",
        partial(_copy, fill=_small_files),
        _EVERYBODY,
        (Figure("time", _TIME.label, TIME, Target(1.0, of=("rsync",))),),
    ),
]
