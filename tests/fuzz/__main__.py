"""Runs fuzzers for a time. Those in C keep their corpus and their findings in build/fuzz."""

import argparse
import itertools
import os
import random
import re
import subprocess
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.fuzz.catalog import IN_C, IN_PYTHON
from tests.fuzz.programs import FUZZER_OPTIONS, build, sow
from tests.fuzz.trials import Runaway, try_seeds

OUT = Path(__file__).parents[2] / "build/fuzz"
BY_NAME = {fuzzer.__name__: fuzzer for fuzzer in IN_PYTHON}


def _in_c(name, seconds, seed):
    corpus = OUT / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    sow(corpus)
    options = [f"-seed={seed}", f"-max_total_time={seconds}", f"-artifact_prefix={OUT}/{name}-"]
    options.append(f"-max_len={4400 if name == 'decoder' else 1024}")
    command = [OUT / "sanitized" / name, *FUZZER_OPTIONS, *options, corpus]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    log = re.sub(r"(?m)^#\d+\t(?!DONE).*\n", "", done.stderr)
    return (False, log[-8000:]) if done.returncode else (True, re.search(r"#\d+\tDONE.*", log)[0])


def _in_python(name, seconds, seed):
    end = time.monotonic() + seconds
    try:
        seeds = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(seed))
        return True, dict(try_seeds(BY_NAME[name], seeds))
    except (Exception, Runaway):
        return False, traceback.format_exc()[-8000:]


def main():
    everything = [*IN_C, *BY_NAME]
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(everything)} (default: all)")
    parser.add_argument("-t", "--seconds", type=int, default=60, help="for each fuzzer (default: 60)")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="at once")
    parser.add_argument("--seed", type=int, default=random.randrange(1, 1 << 31))
    arguments = parser.parse_args()
    names = arguments.names or everything
    if min(arguments.seconds, arguments.jobs) < 1 or set(names) - set(everything):
        parser.error(f"seconds and jobs are at least 1, and the fuzzers are {', '.join(everything)}")
    if programs := [OUT / "sanitized" / name for name in names if name in IN_C]:
        build(Path(__file__).parent, OUT / "sanitized", *programs)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        runs = [
            pool.submit(_in_c if name in IN_C else _in_python, name, arguments.seconds, arguments.seed)
            for name in names
        ]
        for name, each in zip(names, runs, strict=True):
            passed, words = each.result()
            print(f"{name}: {'' if passed else 'FAILED: '}{words}", flush=True)
    return not all(each.result()[0] for each in runs)


if __name__ == "__main__":
    sys.exit(main())
