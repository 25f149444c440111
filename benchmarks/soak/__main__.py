"""python -m benchmarks.soak: verified traffic under random faults. Memory and descriptors must stay flat."""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Sequence
from concurrent import futures
from typing import Any

from benchmarks.case import RunFailed, Unavailable
from benchmarks.soak.copies import cp
from benchmarks.soak.faults import torment
from benchmarks.soak.group import group
from benchmarks.soak.library import library
from benchmarks.soak.plugins import mpi, nccl
from benchmarks.soak.usage import complaints
from mrc._tools.command import FAILED, Parser, UsageError, run_command
from mrc._util.units import parse_rate
from mrc.lab import Lab, isolate

# Those that fork come before those that start threads.
PARTS = {"library": library, "group": group, "cp": cp, "mpi": mpi, "nccl": nccl}


def soak(named: Sequence[str], rate: int, seconds: float, seed: int) -> tuple[dict[str, Any], list[str]]:
    """The report, and what is wrong. With no part named, it runs all that this machine can."""
    isolate()
    report: dict[str, Any] = {"left_out": {}}
    with (
        futures.ThreadPoolExecutor(len(PARTS)) as pool,
        Lab(rate=rate) as lab,
        contextlib.ExitStack() as stack,
    ):
        runs = []
        for name in sorted(set(named or PARTS), key=list(PARTS).index):
            try:
                runs.append(stack.enter_context(PARTS[name](lab, seconds, seed)))
            except Unavailable as reason:
                if named:
                    raise UsageError(f"{name} {reason}") from None
                report["left_out"][name] = str(reason)
        work, end = [pool.submit(run) for run in runs], time.monotonic() + seconds

        def goes_on() -> bool:
            return time.monotonic() < end and not any(each.done() and each.exception() for each in work)

        report["faults"] = dict(torment(lab, seed, goes_on))
        outcomes = [each.result() for each in futures.as_completed(work)]
    processes = dict(sorted(item for outcome in outcomes for item in outcome.processes.items()))
    report |= sorted(item for outcome in outcomes for item in outcome.totals.items())
    problems = [problem for name, change in processes.items() for problem in complaints(name, change)]
    if not report["faults"] or report.get("packets_resent") == 0:
        problems.append("no fault touched the traffic")
    return report | processes, problems


def _run(arguments: argparse.Namespace) -> int:
    seconds, seed = arguments.seconds, arguments.seed
    if not 1 <= seconds <= 1e6:
        raise UsageError(f"--seconds is {seconds:g}; allowed: 1 to 1000000")
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        raise UsageError(f"there is no part {unknown[0]!r}; allowed: {', '.join(PARTS)}")
    try:
        results, problems = soak(arguments.parts, arguments.rate, seconds, seed)
    except RunFailed as failure:
        results, problems = {}, [str(failure)]
    report = {"schema_version": 1, "seconds": seconds, "seed": seed, **results}
    if problems:
        report["error"] = "; ".join(problems)
    print(json.dumps(report) if arguments.json else "\n".join(f"{k}: {v}" for k, v in report.items()))
    return FAILED if problems else 0


def main(words: Sequence[str]) -> int:
    parser = Parser(prog="python -m benchmarks.soak", description=__doc__.partition(": ")[2])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all that can run here)")
    parser.add_argument("-t", "--seconds", type=float, default=600, help="how long to run (default: 600)")
    parser.add_argument("--rate", type=parse_rate, default="25M", help="of each plane (default: 25M)")
    parser.add_argument("--seed", type=int, default=1, help="picks the faults and the traffic (default: 1)")
    parser.add_argument("-J", "--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=_run)
    return run_command(parser, words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
