"""Runs the fuzzers of the Python parsers.

Each is a function of dice and an empty folder. It makes an input, catches only the errors that the parser's
callers expect, checks what came out, and returns a word for the outcome.
"""

import collections
import os
import random
import signal
import tempfile
from pathlib import Path

CPU_SECONDS = 2  # for one input. It bounds the memory that can be filled too


class Runaway(BaseException):
    pass


def _stop(*_):
    raise Runaway(f"one input took over {CPU_SECONDS} s of CPU time")


def try_seeds(fuzzer, seeds):
    """Counts the outcomes."""
    outcomes, handler = collections.Counter(), signal.signal(signal.SIGVTALRM, _stop)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            descriptors = len(os.listdir("/proc/self/fd"))
            signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
            try:
                outcomes[fuzzer(random.Random(seed), Path(folder))] += 1
                assert len(os.listdir("/proc/self/fd")) <= descriptors
            except BaseException as error:
                error.add_note(
                    f"To repeat it: python -m tests.fuzz {fuzzer.__name__} --seed {seed} --seconds 1"
                )
                raise
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, handler)
    return outcomes
