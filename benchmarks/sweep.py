"""`python -m benchmarks.sweep`: mrc beside BBR and CUBIC on seeded random paths."""

import argparse
import json
import math
import multiprocessing
import os
import random
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path

from benchmarks.case import RunFailed, Unavailable
from benchmarks.congestion import PEERS, Conditions, measure
from benchmarks.results import describe_machine, replace_file
from benchmarks.runner import DOCS
from mrc._tools.command import FAILED, Parser, UsageError, run_command
from mrc._util.units import format_duration, format_rate
from mrc.lab import isolate

AIM = 0.9
POINTS = 100
PAGE, STORE, PLOT = "congestion.md", "performance/sweep.json", "performance/sweep.svg"
_CONTENDERS = ("mrc", *PEERS)
_LARGEST_PIPE = 2_000_000  # Bytes. Beyond it TCP's default socket buffers would hold the peers back.
_LOAD_PER_CORE = 20_000  # See `_load`. Beyond it, the lab's delays grow for want of a CPU.

Runs = dict[str, dict[str, float]]
"""One point's goodputs, by contender and flow. A run that failed has none."""


def draw(seed: int) -> Conditions:
    """Each point has a generator of its own, so that it stays the same in a sweep of any size."""
    generator = random.Random(seed)

    def between(low: float, high: float, chance: float = 1) -> float:
        value = math.exp(generator.uniform(math.log(low), math.log(high)))
        return float(f"{value:.3g}") if generator.random() < chance else 0

    rtt = between(10e-6, 2)
    rate = between(1e6, min(200e6, _LARGEST_PIPE * 8 / rtt))
    mtu = generator.choice([1500, 9000])
    queue = round(max(between(0.1, 4) * rate / 8 * max(rtt, 0.02), 30_000, 8 * mtu))
    loss, jitter, policer = between(0.001, 0.05, 0.25), between(0.001, 0.02, 0.25), between(0.3, 0.8, 0.12)
    beside, against = generator.choice(
        [("", "")] * 5 + [("tcp-cubic", ""), ("tcp-bbr", ""), ("", "same"), ("", "tcp-cubic")]
    )
    second = (round(rate * between(0.02, 1) + 200e3), between(0.001, 0.05, 0.5))
    has_second = generator.random() < 0.25 and not (beside or policer) and rtt < 1
    return Conditions(
        rate,
        rtt,
        queue,
        mtu,
        loss,
        jitter,
        round(policer * rate),
        0,
        beside,
        against,
        second if has_second else None,
    )


def _times(conditions: Conditions) -> tuple[float, float]:
    """The warm-up and the measurement. Flows that share a queue take longer to settle."""
    rtt = conditions.rtt + conditions.queue * 8 / conditions.rate
    shared = 2 if conditions.beside else 1
    return min(shared * 2 + 10 * rtt, 25), min(shared * max(4, 10 * rtt), 20)


def _run(seed: int, contender: str) -> dict[str, float]:
    conditions = draw(seed)
    warm_up, seconds = _times(conditions)
    try:
        sample = measure(contender, seconds, conditions=conditions, warm_up=warm_up)
    except RunFailed as error:
        print(f"point {seed}, {contender}: {error}", file=sys.stderr)
        return {}
    goodputs = {key: value for key, value in sample.items() if isinstance(value, float)}
    second = conditions.second_plane[0] if conditions.second_plane and contender == "mrc" else 0
    goodputs["rate"] = min(goodputs["rate"], conditions.rate + second)  # Completions can bunch.
    return {key: float(f"{value:.4g}") for key, value in goodputs.items()}


def _load(conditions: Conditions) -> float:
    """Packets a second, counted again for each pass through the process that delays them."""
    rate = conditions.rate + (conditions.second_plane or (0,))[0]
    passes = 1 + (conditions.rtt >= 100e-6) + 1.5 * bool(conditions.jitter)
    return rate / 8 / min(conditions.mtu, 4096) * passes * (2 if conditions.against else 1)


def _run_all(runs: Sequence[tuple[int, str]], jobs: int) -> Iterator[tuple[int, str, dict[str, float]]]:
    """Runs as many at a time as the machine can carry, the longest first."""
    waiting = sorted(runs, key=lambda run: -sum(_times(draw(run[0]))))
    running: dict[Future[dict[str, float]], tuple[int, str]] = {}
    capacity = _LOAD_PER_CORE * len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        while waiting or running:
            room = capacity - sum(_load(draw(seed)) for seed, _ in running.values())
            fitting = next((run for run in waiting if not running or _load(draw(run[0])) <= room), None)
            if fitting and len(running) < jobs:
                waiting.remove(fitting)
                running[pool.submit(_run, *fitting)] = fitting
                continue
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                yield *running.pop(done), done.result()


def bar(runs: Runs) -> float:
    """The better peer's goodput or, on a shared link, half of the most that any two flows moved."""
    shares = [(run["rate"] + run["beside"]) / 2 for run in runs.values() if "beside" in run]
    return max(shares or [runs[peer].get("rate", 0) for peer in PEERS])


def ratio(runs: Runs, contender: str = "mrc") -> float:
    return runs[contender].get("rate", 0) / max(bar(runs), 1)


def describe(conditions: Conditions) -> str:
    parts = [
        format_rate(conditions.rate),
        format_duration(conditions.rtt),
        f"queue {conditions.queue / 1000:.0f} kB",
        f"MTU {conditions.mtu}",
        f"{conditions.loss:.1%} loss" if conditions.loss else "",
        f"jitter {format_duration(conditions.jitter)}" if conditions.jitter else "",
        f"policed to {format_rate(conditions.policer)}" if conditions.policer else "",
        f"beside {conditions.beside}" if conditions.beside else "",
        {"": "", "same": "both ways"}.get(conditions.against, f"{conditions.against} on the way back"),
        f"second plane {format_rate(conditions.second_plane[0])}" if conditions.second_plane else "",
    ]
    return ", ".join(filter(None, parts))


def summary(points: dict[int, Runs], machine: str) -> list[str]:
    reached = {name: sum(ratio(runs, name) >= AIM for runs in points.values()) for name in _CONTENDERS}
    lines = [
        f"Of {len(points)} points, mrc reaches {AIM}x at {reached['mrc']}, BBR at {reached['tcp-bbr']}",
        f"and CUBIC at {reached['tcp-cubic']}. One run each, on {machine}.",
        "",
        "| Point | Path | mrc | BBR | CUBIC |",
        "|---|---|---|---|---|",
    ]
    for seed in sorted(points, key=lambda seed: ratio(points[seed])):
        if ratio(points[seed]) < AIM:
            cells = [
                f"{ratio(points[seed], name):.2f}" if points[seed][name] else "failed" for name in _CONTENDERS
            ]
            lines.append(f"| {seed} | {describe(draw(seed))} | {' | '.join(cells)} |")
    return lines


def _plot(points: dict[int, Runs], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, colour in zip(_CONTENDERS, ("#0b62c4", "#8a8a8a", "#d9541e"), strict=True):
        ratios = sorted(min(ratio(runs, name), 2) for runs in points.values())
        axes.plot(range(1, len(ratios) + 1), ratios, label=name, color=colour, marker=".", linewidth=1)
    axes.axhline(AIM, color="0.3", linestyle=":", linewidth=1)
    axes.set(
        xlabel="Points, from each contender's worst to its best", ylabel="Goodput, of the bar", ylim=(0, 2.05)
    )
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "mrc", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _stored(docs: Path) -> dict[int, Runs]:
    stored = json.loads((docs / STORE).read_text())["points"] if (docs / STORE).exists() else {}
    return {int(seed): runs for seed, runs in stored.items()}


def _publish(docs: Path, fresh: dict[int, Runs]) -> None:
    points = dict(sorted((_stored(docs) | fresh).items()))
    rows = ",\n".join(f'"{seed}": {json.dumps(runs, separators=(",", ":"))}' for seed, runs in points.items())
    replace_file(docs / STORE, f'{{"version": 1, "points": {{\n{rows}\n}}}}\n')
    table = "\n".join(summary(points, describe_machine()))
    page = (docs / PAGE).read_text()
    replace_file(
        docs / PAGE, re.sub(r"(?s)(?<=<!-- begin sweep -->).*(?=<!-- end sweep)", f"\n\n{table}\n\n", page)
    )
    _plot(points, docs / PLOT)


def _seeds(words: Sequence[str]) -> list[int]:
    seeds: list[int] = []
    for word in words:
        if not (match := re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", word)):
            raise UsageError(f"a point is a number or a range such as 0-19, not {word!r}")
        seeds += range(int(match[1]), int(match[2] or match[1]) + 1)
    return list(dict.fromkeys(seeds))


def _sweep(arguments: argparse.Namespace) -> int:
    seeds = _seeds(arguments.points or [f"0-{POINTS - 1}"])
    if arguments.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {arguments.jobs}")
    isolate()
    kept = _stored(arguments.docs) if arguments.keep_peers else {}
    points = {seed: {name: kept.get(seed, {}).get(name, {}) for name in _CONTENDERS} for seed in seeds}
    runs = [(seed, name) for seed in seeds for name in _CONTENDERS if name == "mrc" or not points[seed][name]]
    try:
        for seed, name, goodputs in _run_all(runs, arguments.jobs):
            points[seed][name] = goodputs
    except Unavailable as error:
        raise UsageError(str(error)) from None
    print("\n".join(summary(points, describe_machine())))
    if arguments.write:
        _publish(arguments.docs, points)
    return FAILED if any(not runs["mrc"] for runs in points.values()) else 0


def main(words: Sequence[str]) -> int:
    parser = Parser(
        prog="python -m benchmarks.sweep", description="Measure mrc, BBR and CUBIC on random paths."
    )
    add = parser.add_argument
    add(
        "points",
        nargs="*",
        metavar="POINT",
        help=f"numbers, or ranges such as 0-19 (default: 0-{POINTS - 1})",
    )
    add("-j", "--jobs", type=int, default=16, help="most runs at a time, each in its own lab (default: 16)")
    add(
        "--keep-peers", action="store_true", help="run BBR and CUBIC only where no result of theirs is stored"
    )
    add("-w", "--write", action="store_true", help=f"replace these points' results, and remake {PAGE}")
    add("--docs", type=Path, default=DOCS, metavar="FOLDER", help=f"where {PAGE} is (default: docs)")
    parser.set_defaults(run=_sweep)
    return run_command(parser, words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
