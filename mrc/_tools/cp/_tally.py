"""How far a copy has come."""

import dataclasses
import os
from collections.abc import Callable


@dataclasses.dataclass
class Counts:
    files: int = 0  # and links, put in place
    files_skipped: int = 0
    bytes_sent: int = 0
    bytes_skipped: int = 0  # already there, or holes
    bytes_total: int | None = None  # counted only for a progress bar
    seconds: float = 0.0  # since the ends met


class Tally:
    def __init__(self, on_problem: Callable[[str], None]) -> None:
        self.counts = Counts()
        self.problems = 0
        self._on_problem = on_problem

    def problem(self, text: str) -> None:
        """Something was not copied, but the rest goes on."""
        self.problems += 1
        self._on_problem(text)


def describe(host: str, path: bytes, error: OSError | str) -> str:
    reason = error if isinstance(error, str) else error.strerror or str(error)
    return f"{host}{':' * bool(host)}{os.fsdecode(path)}: {reason}"
