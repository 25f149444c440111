"""What the NCCL and MPI jobs of the benchmarks and the tests share."""

import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from benchmarks.case import RunFailed, Unavailable
from benchmarks.workers import PATIENCE
from mrc.lab import Host

FETCHED = Path(__file__).parents[1] / "build" / "front-ends"
STALL = 5.0  # seconds past its end after which a job counts as hung


class Stalled(RunFailed):
    """A job neither went on nor failed."""


def fetched(name: str) -> Path:
    if not (FETCHED / name).exists():
        raise Unavailable(f"needs build/front-ends/{name}, which .ci/front-ends fetches")
    return FETCHED / name


def over_mrc(target: str, command: Sequence[object]) -> list[str]:
    """The command after `eval "$(mrc env TARGET)"`."""
    script = f'eval "$("$0" -P -m mrc.cli env {target})" && exec "$@"'
    return ["sh", "-c", script, sys.executable, *map(str, command)]


def snapshot(host: Host, pid: int) -> Any:
    """What `mrc top --json` says of a process."""
    top = [sys.executable, "-m", "mrc.cli", "top", str(pid), "--once", "--json"]
    return json.loads(host.run(top, check=True).stdout.splitlines()[-1])


def bytes_received(host: Host, pid: int) -> float:
    """By all of a process's endpoints, according to `mrc metrics`."""
    metrics = host.run([sys.executable, "-m", "mrc.cli", "metrics", str(pid)], check=True).stdout
    return sum(map(float, re.findall(r"(?m)^mrc_endpoint_received_bytes_total\S* (\S+)", metrics)))


class Process:
    """A program on a lab host that prints a JSON object at each "stage". Anything else is its `log`."""

    def __init__(self, host: Host, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self.host = host
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._reports: queue.Queue[dict[str, Any]] = queue.Queue()
        self.child = host.popen(
            list(map(str, command)),
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self.child.stdout
        with self.child.stdout:
            for line in self.child.stdout:
                if line.startswith(b'{"stage"'):
                    self._reports.put(json.loads(line))
                elif not self._log.closed:
                    os.write(self._log.fileno(), line)
        self._reports.put({"stage": "exited"})

    @property
    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def expect(self, stage: str, timeout: float = PATIENCE) -> dict[str, Any]:
        """The next report, which must be of this stage."""
        try:
            report = self._reports.get(timeout=timeout)
        except queue.Empty:
            raise Stalled(f"{self.host.name} had not {stage} in {timeout:g} s: {self.log[-3000:]}") from None
        if report["stage"] != stage:
            raise RunFailed(f"{self.host.name} gave {report}, not {stage}: {self.log[-3000:]}")
        return report

    def release(self) -> None:
        """Ends its input, which it waits for before it tears down."""
        assert self.child.stdin
        self.child.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
        self.release()
        self._log.close()
