"""`mrc cp` of a changing tree, again and again, in both directions."""

import contextlib
import itertools
import random
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.case import RunFailed
from benchmarks.front_ends import Process
from benchmarks.soak.part import PAUSE, START_PATIENCE, Outcome, Run, check_ending, random_size
from mrc.lab import Lab

FILES, CHANGED = 24, 8
MRC = [sys.executable, "-m", "mrc.cli"]


def _picture(top: Path) -> dict[Path, tuple[bytes, int]]:
    """A partial file that was left behind shows too."""
    files = (path for path in top.rglob("*") if path.is_file())
    return {path.relative_to(top): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def _change(tree: Path, dice: random.Random) -> None:
    for number in dice.sample(range(FILES), CHANGED):
        path = tree / str(number % 3) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dice.randbytes(2 * random_size(dice)))


@contextlib.contextmanager
def cp(lab: Lab, seconds: float, seed: int) -> Iterator[Run]:
    """Each copy is a new pair of processes, so there is no growth to watch."""
    near, far = lab.hosts
    stopped = threading.Event()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Process(far, ["cat"], {}) as login,
    ):
        source, target = Path(folder, "tree"), Path(folder, "copy")
        target.mkdir()
        # In place of ssh, whose TCP would stall under the faults. It drops the host's name.
        shell = ["nsenter", f"--target={login.child.pid}", "--net", "--mount", "sh", "-c", 'eval "exec $*"']
        command = [*MRC, "cp", "-rq", "-e", shlex.join(shell), "--mrc-path", shlex.join(MRC)]
        directions = [str(source), f"{far.ipv4}:{target}"], [f"{far.ipv4}:{source}", str(target)]

        def run() -> Outcome:
            dice, end = random.Random(seed), time.monotonic() + seconds
            for copies in itertools.count(1):
                _change(source, dice)
                try:
                    done = near.run([*command, *directions[copies % 2]], timeout=START_PATIENCE)
                except subprocess.TimeoutExpired:
                    raise RunFailed(f"copy {copies} hung") from None
                check_ending(f"copy {copies}", done.returncode, done.stderr)
                if _picture(source) != _picture(target / source.name):
                    raise RunFailed(f"copy {copies} differs from its source")
                if time.monotonic() > end or stopped.wait(20 * PAUSE):
                    break
            return Outcome({"copies": copies}, {})

        try:
            yield run
        finally:
            stopped.set()
