"""Runs the lab's small C programs, which are built on first use."""

import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mrc.lab._namespace import LabError, LabUnavailable


@functools.cache
def _build(name: str) -> bytes:
    compiler = next(filter(None, map(shutil.which, ["cc", "gcc", "clang"])), None)
    if compiler is None:
        raise LabUnavailable(
            "duplication, corruption, delay, reordering, ECN and trimming need a C compiler on PATH"
        )
    source = Path(__file__).with_name(f"{name}.c")
    with tempfile.TemporaryDirectory(prefix="mrc-lab-") as folder:
        output = Path(folder, name)
        result = subprocess.run([compiler, "-O2", source, "-o", output], capture_output=True, text=True)
        if result.returncode != 0:
            raise LabUnavailable(f"{compiler} cannot build {source}:\n{result.stderr}")
        return output.read_bytes()


class Helper:
    """A running program. It prints a line when it is ready, and exits once its stdin is readable."""

    def __init__(self, name: str, arguments: Sequence[int], descriptors: Sequence[int]) -> None:
        with open(os.memfd_create(name), "wb") as image:
            image.write(_build(name))
            image.flush()
            self._process = subprocess.Popen(
                [f"mrc-lab-{name}", *map(str, arguments)],
                executable=f"/proc/self/fd/{image.fileno()}",
                pass_fds=[image.fileno(), *descriptors],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        assert self._process.stdout
        if not self._process.stdout.readline():
            self.stop()
            raise LabError(f"the lab's {name} program exited with status {self._process.returncode}")

    def stop(self) -> None:
        # A byte rather than end of file, because a forked child may hold the pipe too.
        self._process.communicate(b"\n")
