"""Tries mrc on drawn set-ups, with TCP as the oracle.

python -m tests.reach 0 500 -j 4      seeds 0 to 499, with a line for each that fails
python -m tests.reach 17              one seed: its set-up, the oracle's findings and the verdict
python -m tests.reach 17 --describe   only its set-up
python -m tests.reach 17 --keep       build it and wait, for commands of your own on its hosts
"""

import argparse
import collections
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time

from mrc.lab import isolate
from tests.reach.build import Built, available_drivers
from tests.reach.check import Verdict, check
from tests.reach.draw import draw
from tests.reach.oracle import Oracle


def _parse():
    parser = argparse.ArgumentParser(
        "python -m tests.reach", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("first", type=int)
    add("end", type=int, nargs="?", help="one past the last seed")
    add("-j", "--jobs", type=int, default=1, help="seeds at a time; each waits more than it computes")
    add("--patience", type=float, default=4, help="seconds that mrc gets for each step (default: 4)")
    add("--only", action="append", default=[], metavar="TRAIT", help="only the seeds with this trait")
    add("--without", action="append", default=[], metavar="TRAIT", help="only the seeds without it")
    add("--describe", action="store_true")
    add("--keep", action="store_true")
    return parser.parse_args()


def _keep(setup):
    with Built(setup) as built:
        oracle = Oracle(built)
        print("TCP and UDP reach", dial := oracle.dial())
        for plane in oracle.planes(dial) if dial else ():
            print("TCP works:", plane)
        for name, host in built.machines.items():
            print(f"{name}: nsenter -n -t {host.popen(['sleep', 'infinity']).pid} COMMAND")
        print("Ctrl-C ends it", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()


def _child(setup, patience, pipe):
    signal.alarm(int(30 + 10 * patience))
    with Built(setup) as built:
        pipe.send(check(built, patience))


def _verdicts(setups, jobs, patience):
    """Each seed has a process of its own, so that a crash or a hang is one more failure."""
    context, waiting, running = multiprocessing.get_context("fork"), collections.deque(setups), {}
    while waiting or running:
        while waiting and len(running) < jobs:
            setup, (reader, writer) = waiting.popleft(), context.Pipe(duplex=False)
            child = context.Process(target=_child, args=(setup, patience, writer))
            child.start()
            writer.close()
            running[child.sentinel] = setup, child, reader
        for sentinel in multiprocessing.connection.wait(running):
            setup, child, reader = running.pop(sentinel)
            child.join()
            with reader:
                yield setup, Verdict("crash", f"status {child.exitcode}") if child.exitcode else reader.recv()


def _survey(setups, jobs, patience):
    began, outcomes = time.monotonic(), collections.Counter()
    drawn, failed = collections.Counter(), collections.Counter()
    for setup, verdict in _verdicts(setups, jobs, patience):
        outcomes[bool(verdict.failure), verdict.stage] += 1
        drawn.update(setup.traits)
        if verdict.failure:
            failed.update(setup.traits)
            print(
                f"{setup.seed} {verdict.stage}: {verdict.failure[:150]} [{' '.join(setup.traits)}]",
                flush=True,
            )
    for title, has_failed in ("passed, by last stage", False), ("failed, by stage", True):
        counts = {stage: count for (kind, stage), count in outcomes.items() if kind == has_failed}
        print(f"{sum(counts.values())} {title}: {counts}")
    if failed:
        worst = sorted(failed, key=lambda trait: -failed[trait] / drawn[trait])
        print("failures by trait:", ", ".join(f"{trait} {failed[trait]}/{drawn[trait]}" for trait in worst))
    print(f"{time.monotonic() - began:.0f} s, and {sum(os.times()[:4]):.0f} s of CPU")
    return bool(failed)


def main():
    options = _parse()
    isolate()
    drivers = available_drivers()
    seeds = range(options.first, options.first + 1 if options.end is None else options.end)
    setups = [draw(seed, drivers) for seed in seeds]
    setups = [
        s for s in setups if set(options.only) <= set(s.traits) and not set(options.without) & set(s.traits)
    ]
    if options.end is not None and not (options.describe or options.keep):
        return _survey(setups, options.jobs, options.patience)
    for setup in setups:
        print(setup.describe())
        if options.keep:
            return _keep(setup)
        if not options.describe:
            with Built(setup) as built:
                print(verdict := check(built, options.patience, log=print))
            return bool(verdict.failure)


if __name__ == "__main__":
    sys.exit(main())
