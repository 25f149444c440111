"""`mrc sim`: run the real protocol engine on a simulated network."""

import argparse
import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import rich.console
import rich.progress

from mrc._tools.command import FAILED, UsageError, flag_type
from mrc._tools.sim import _report, _traffic
from mrc._tools.sim._cost import Demand, refuse_if_too_large
from mrc._tools.sim._faults import Fault
from mrc._tools.sim._network import MAX_SECONDS, ROUTINGS, Network, check_range, cluster
from mrc._tools.sim._paper import EXPERIMENTS
from mrc._tools.sim._run import Progress, Result, simulate
from mrc._tools.sim._scenarios import SCENARIOS
from mrc._tools.sim._traffic import Flow
from mrc._util.units import format_duration, parse_duration, parse_rate, parse_size

_SCHEMA_VERSION = 1

_PATTERNS = {  # with the default hosts and size
    "permutation": ("each host writes to one other", 64, "4M"),
    "incast": ("every other host writes to host 0", 8, "4M"),
    "all-reduce": ("a ring all-reduce of a buffer of --size", 16, "64M"),
    "all-to-all": ("each host writes --size to every other", 16, "1M"),
}


def _add_pattern_options(parser: argparse.ArgumentParser, hosts: int, size: str) -> None:
    as_size, as_time = flag_type(parse_size), flag_type(parse_duration)
    options: tuple[tuple[str, Callable[[str], Any], str, Any, str], ...] = (
        ("--hosts", int, "N", hosts, "hosts"),
        ("--size", as_size, "BYTES", size, "bytes per flow"),
        ("--planes", int, "N", 8, "planes"),
        ("--rate", flag_type(parse_rate), "RATE", "100G", "every link's bits per second"),
        ("--link-delay", as_time, "TIME", "1us", "every link's delay"),
        ("--hosts-per-leaf", int, "N", None, "hosts under one leaf (the square root of --hosts)"),
        ("--spines", int, "N", None, "spines per plane (--hosts-per-leaf, for full bisection)"),
        ("--queue", as_size, "BYTES", None, "a switch port's queue (one round trip; four with --no-trim)"),
        ("--mtu", int, "BYTES", 9000, "every link's MTU"),
        ("--paths", int, "N", 128, "EVs per host"),
        ("--burst", int, "N", 1, "packets per EV at a time"),
        ("--connections", int, "N", 1, "connections that each flow is striped across"),
        ("--limit", as_time, "TIME", "30s", "virtual time after which the run is given up"),
    )
    for flag, kind, metavar, default, meaning in options:
        meaning += "" if default is None else f" ({default})"
        parser.add_argument(flag, type=kind, metavar=metavar, default=default, help=meaning)
    parser.add_argument("--routing", choices=ROUTINGS, default="ecmp", help="how a spine is picked (ecmp)")
    parser.add_argument("--no-ecn", dest="ecn", action="store_false", help="switches do not mark")
    parser.add_argument("--no-trim", dest="trim", action="store_false", help="full queues drop")
    parser.add_argument(
        "--fault",
        type=flag_type(Fault.parse),
        action="append",
        default=[],
        help="one of loss=P, corrupt=P, reorder=P, duplicate=P, rate=RATE, delay=TIME, mtu=BYTES, silent, "
        "down and pause, then any of plane=, host=, leaf=, spine=, direction=up|down, at=, for=, every= and "
        "by=, as in loss=1%%,plane=0,at=20us,for=1ms; may be repeated",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    runs = parser.add_subparsers(dest="what", required=True, metavar="RUN")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = runs.add_parser(name, help=summary, description=summary)
        subparser.add_argument("--seed", type=int, default=1, metavar="N", help="a seed repeats its run (1)")
        subparser.add_argument("--plot", type=Path, metavar="FILE", help="draw to a .png, .svg or .pdf file")
        subparser.add_argument("-J", "--json", action="store_true", help="print JSON")
        return subparser

    for name, (summary, hosts, size) in _PATTERNS.items():
        _add_pattern_options(add(name, summary), hosts, size)
    paper = add("paper", "the MRC paper's experiments, beside its figures")
    paper.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(EXPERIMENTS)} (all)")
    scenario = add("scenario", "congestion and failure on a model of the reference fabric, against targets")
    scenario.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(SCENARIOS)} (all)")
    scenario.add_argument("-v", "--verbose", action="store_true", help="add each plane's window and RTT")


def run(arguments: argparse.Namespace) -> int:
    plots = _load_plots(arguments.plot) if arguments.plot else None
    runner = {"paper": _run_paper, "scenario": _run_scenarios}.get(arguments.what, _run_pattern)
    with _progress_bar(arguments.what) as progress:
        record, text = runner(arguments, progress, plots)
    if arguments.json:
        print(json.dumps({"schema_version": _SCHEMA_VERSION, "simulated": True} | record, indent=2))
    else:
        print(text)
        if "error" in record:
            print(f"mrc: {record['error']}", file=sys.stderr)
    return FAILED if "error" in record else 0


def _load_plots(path: Path) -> ModuleType:
    """Whatever would stop the drawing is found before the run, not after it."""
    try:
        plots = importlib.import_module("mrc._tools.sim._plots")
    except ImportError:
        raise UsageError("--plot needs matplotlib: pip install 'mrc-transport[plot]'") from None
    if path.suffix[1:].lower() not in plots.FORMATS:
        raise UsageError(f"{path} must end in one of .{', .'.join(plots.FORMATS)}")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write to {path}")
    return plots


@contextlib.contextmanager
def _progress_bar(name: str) -> Iterator[Progress]:
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(name, total=1)
        yield lambda done: bar.update(task, completed=done)


def _plan(arguments: argparse.Namespace) -> tuple[Network, list[Flow]]:
    names = ("planes", "rate", "link_delay", "hosts_per_leaf", "spines", "queue", "ecn", "trim", "routing")
    network = cluster(
        arguments.hosts, **{name: getattr(arguments, name) for name in (*names, "paths", "burst", "mtu")}
    )
    check_range("the limit in seconds", arguments.limit, 1e-6, MAX_SECONDS)
    for fault in arguments.fault:
        fault.check_against(network)
    hosts, size, connections = network.hosts, arguments.size, arguments.connections
    Flow(0, 1, size, connections=connections)  # checks both
    if arguments.what == "all-reduce":
        flows = _traffic.ring_all_reduce(hosts, size, arguments.seed, connections)
        refuse_if_too_large(
            network, Demand(hosts, 2, flows[0].size, flows[0].count, flows[0].depth, connections)
        )
        return network, flows
    count, busiest = {
        "permutation": (hosts, 2),
        "incast": (hosts - 1, hosts - 1),
        "all-to-all": (hosts * (hosts - 1), 2 * (hosts - 1)),
    }[arguments.what]
    refuse_if_too_large(network, Demand(count, busiest, size, 1, connections=connections))
    if arguments.what == "permutation":
        pairs = _traffic.permutation(hosts, arguments.seed)
    else:
        pairs = _traffic.incast(hosts) if arguments.what == "incast" else _traffic.all_to_all(hosts)
    return network, [Flow(source, target, size, connections=connections) for source, target in pairs]


def _why_unfinished(result: Result, unfinished: int, limit: float) -> str:
    if reasons := result.close_reasons:
        return f"{len(reasons):,} flows lost their connection ({', '.join(sorted(set(reasons)))})"
    return f"{unfinished:,} flows had not finished at the --limit of {format_duration(limit, 4)}"


def _run_pattern(
    arguments: argparse.Namespace, progress: Progress, plots: ModuleType | None
) -> tuple[_report.Record, str]:
    try:
        network, flows = _plan(arguments)
    except ValueError as error:
        raise UsageError(str(error)) from None
    ideal, seed = _traffic.ideal_time(network, flows), arguments.seed
    result = simulate(
        network,
        flows,
        arguments.fault,
        duration=arguments.limit,
        interval=ideal / 50,
        seed=seed,
        progress=progress,
    )
    finished = [done.completed == flow.count for done, flow in zip(result.flows, flows, strict=True)]
    times = result.finish_times()[finished]
    record = {"pattern": arguments.what, "size": arguments.size, "seed": seed}
    record |= _report.run_record(network, result, times, ideal)
    if not all(finished):
        record["error"] = _why_unfinished(result, finished.count(False), arguments.limit)
    if plots:
        plots.draw_run(arguments.plot, f"{arguments.what} on {network.hosts:,} hosts", result, times, ideal)
    return record, _report.run_text(record)


def _each(names: list[str], known: Collection[str], progress: Progress) -> Iterator[str]:
    for name in names:
        if name not in known:
            raise UsageError(f"{name!r} is none of {', '.join(known)}")
    for number, name in enumerate(names or known):
        progress(number / len(names or known))
        yield name


def _run_scenarios(
    arguments: argparse.Namespace, progress: Progress, plots: ModuleType | None
) -> tuple[_report.Record, str]:
    outcomes = {name: SCENARIOS[name](arguments.seed) for name in _each(arguments.names, SCENARIOS, progress)}
    records = [_report.scenario_record(name, outcome) for name, outcome in outcomes.items()]
    record = {"seed": arguments.seed, "scenarios": records}
    missed = [name for name, outcome in outcomes.items() if not all(figure.met for figure in outcome.figures)]
    if missed:
        record["error"] = f"a target was missed in {', '.join(missed)}"
    if plots:
        plots.draw_timelines(arguments.plot, {name: outcome.result for name, outcome in outcomes.items()})
    return record, "\n".join(_report.scenario_text(each, arguments.verbose) for each in records)


def _run_paper(
    arguments: argparse.Namespace, progress: Progress, plots: ModuleType | None
) -> tuple[_report.Record, str]:
    rows = {
        name: list(EXPERIMENTS[name].run(arguments.seed))
        for name in _each(arguments.names, EXPERIMENTS, progress)
    }
    records = [_report.experiment_record(name, EXPERIMENTS[name], rows[name]) for name in rows]
    if plots:
        plots.draw_experiments(arguments.plot, {EXPERIMENTS[name].title: rows[name] for name in rows})
    return {"seed": arguments.seed, "experiments": records}, "\n\n".join(
        map(_report.experiment_text, records)
    )
