"""A process's memory and descriptors, and whether they grow."""

import contextlib
import ctypes
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

from mrc._util.units import format_size

ALLOWED_GROWTH = 2 << 20
ALLOWED_DESCRIPTORS = 4  # the pipes for splice come and go with the load


class Usage(NamedTuple):
    memory: int
    descriptors: int


def _memory(process: int | str) -> int:
    own = ctypes.CDLL(None)
    # ASan's pages say nothing of leaks. It does count what is allocated, but only for its own process.
    if allocated := getattr(own, "__sanitizer_get_current_allocated_bytes", None):
        allocated.restype = ctypes.c_size_t
        return allocated() if process == "self" else 0
    if process == "self":
        with contextlib.suppress(AttributeError):  # glibc keeps megabytes of freed memory, which is no leak
            own.malloc_trim(0)
    _, resident, shared, *_ = map(int, Path(f"/proc/{process}/statm").read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def watch(work: Sequence[futures.Future[Any]], seconds: float, process: int | str = "self") -> dict[str, int]:
    """A process's `growth` until the time is up. Raises what the work raises."""
    samples: list[Usage] = []
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(samples) < 4:
        for each in futures.wait(work, 0).done:
            each.result()
        samples.append(Usage(_memory(process), len(os.listdir(f"/proc/{process}/fd"))))
        time.sleep(min(0.5, seconds / 40))
    return growth(samples)


def growth(samples: Sequence[Usage]) -> dict[str, int]:
    """Compares the last quarter of the run with the second, the first being the warm-up."""
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    memory = [int(statistics.median(sample.memory for sample in part)) for part in (early, late)]
    descriptors = [min(sample.descriptors for sample in part) for part in (early, late)]
    return {
        "memory": memory[1],
        "memory_growth": memory[1] - memory[0],
        "descriptors": descriptors[1],
        "descriptor_growth": descriptors[1] - descriptors[0],
    }


def complaints(process: str, change: dict[str, int]) -> Iterator[str]:
    if change["memory_growth"] > ALLOWED_GROWTH:
        yield f"the {process}'s memory grew by {format_size(change['memory_growth'])}"
    if change["descriptor_growth"] > ALLOWED_DESCRIPTORS:
        yield f"the {process} gained {change['descriptor_growth']} descriptors"
