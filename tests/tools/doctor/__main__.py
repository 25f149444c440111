"""Scores the doctor: `python -m tests.tools.doctor FIRST END [-j JOBS]`, as root."""

import argparse
import collections
import multiprocessing
import sys
import traceback

from mrc.lab import isolate
from tests.tools.doctor.planted import CAUSES, Mark, mark


def _mark(seed):
    try:
        return seed, mark(seed)
    except Exception:
        return seed, Mark("crash", miss=traceback.format_exc(-2))


def main():
    parser = argparse.ArgumentParser("python -m tests.tools.doctor", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, help="one past the last seed")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="seeds at a time")
    options, marks = parser.parse_args(), []
    isolate()
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        for seed, each in pool.imap_unordered(_mark, range(options.first, options.end)):
            print(seed, each, flush=True)
            marks += [each] * bool(each.kind)
    planted = [each for each in marks if each.kind != "healthy"]
    right = collections.Counter(each.kind for each in planted if not each.miss)
    print(*(f"{kind} {right[kind]}/{sum(m.kind == kind for m in planted)}" for kind in CAUSES), sep=", ")
    alarms, bad_fixes = sum(bool(m.false_alarm) for m in marks), sum(bool(m.bad_fix) for m in marks)
    print(f"right in {right.total()} of {len(planted)}; a fault on {alarms} of {len(marks)} healthy set-ups")
    print(f"{bad_fixes} of {sum(each.fixed for each in marks)} fixes left a fault")
    return bool(alarms or bad_fixes or right.total() < 0.95 * len(planted))


if __name__ == "__main__":
    sys.exit(main())
