"""What the parts of a soak share.

A part is a context manager that starts its processes. It gives a function which lets them work for the time
that it was given, on a thread of its own. Leaving the context ends the processes, and so that function.
"""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from benchmarks.case import RunFailed
from benchmarks.workers import Worker

SECRET = "soak"
LARGEST = 1 << 20
PAUSE = 0.1  # between a job's rounds, so that two cores carry all the parts
START_PATIENCE = 120.0


class Outcome(NamedTuple):
    totals: Mapping[str, int]
    processes: Mapping[str, dict[str, int]]  # the growth of each


Run = Callable[[], Outcome]


def random_size(dice: random.Random) -> int:
    return int(LARGEST ** (dice.random() ** 0.3))


def from_all(workers: Sequence[Worker], timeout: float) -> list[Any]:
    """Each one's next message. The first failure is raised at once, since it explains any others."""
    pool = futures.ThreadPoolExecutor(len(workers))
    messages = [pool.submit(worker.receive, timeout) for worker in workers]
    for each in futures.as_completed(messages):
        each.result()
    return [each.result() for each in messages]


def check_ending(name: str, status: int, log: str) -> None:
    """A sanitizer's report counts even if it is from a child whose status nobody passes on."""
    if report := re.search(r".*(ERROR: \w+Sanitizer|runtime error: )", log):
        raise RunFailed(f"a sanitizer reported on {name}: {log[report.start() :][:6000]}")
    if status:
        raise RunFailed(f"{name} ended with status {status}: {log[-3000:]}")
