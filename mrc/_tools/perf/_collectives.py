"""`mrc-perf all_reduce` and its siblings, with the flags and columns of nccl-tests."""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mrc import Error, Group
from mrc._tools.command import FAILED, LONGEST_SECONDS, UsageError, between, flag_type
from mrc._tools.internals.groups import VARIABLES, Launch
from mrc._tools.perf._collective_workloads import DATATYPES, KINDS, OPS, Workload
from mrc._util.units import parse_duration, parse_size

NAMES = tuple(KINDS)

_MAX_LOCAL_RANKS = 64
_MAX_SIZES = 10_000
_PLACES = ("out_of_place", "in_place")
_AVERAGES: list[Callable[[Any], Any]] = [lambda times: times[0], np.mean, np.min, np.max]

Row = dict[str, Any]


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def configure(parser: argparse.ArgumentParser, name: str) -> None:
    parser.epilog = f"Start one process per rank with torchrun, or with {', '.join(VARIABLES)} set."
    parser.set_defaults(collective=name)
    add, size, natural, positive = parser.add_argument, flag_type(parse_size), _at_least(0), _at_least(1)
    add("-b", "--minbytes", type=size, metavar="SIZE", help="first size (default: 32M, or -e if less)")
    add("-e", "--maxbytes", type=size, metavar="SIZE", help="last size (default: 32M, or -b if more)")
    add("-i", "--stepbytes", type=size, default=1 << 20, metavar="SIZE", help="add this (default: 1M)")
    add("-f", "--stepfactor", type=positive, default=1, metavar="N", help="multiply by this instead")
    add("-n", "--iters", type=positive, default=20, metavar="N", help="timed calls per size (default: 20)")
    add("-w", "--warmup_iters", type=natural, default=5, metavar="N", help="calls before those (default: 5)")
    add("-c", "--check", type=natural, default=1, metavar="N", help="checked calls per size (default: 1)")
    add("-d", "--datatype", choices=[*DATATYPES, "all"], default="float", help="default: float")
    add("-o", "--op", choices=[*OPS, "all"], default="sum", help="default: sum")
    add("-r", "--root", type=natural, default=0, metavar="RANK", help="default: 0")
    add("-a", "--average", type=int, choices=range(4), default=1, help="time of rank 0, mean, min or max")
    seconds = between(parse_duration, 0.001, LONGEST_SECONDS)
    add("-T", "--timeout", type=seconds, default=120, metavar="SECONDS", help="for each call (default: 120)")
    add("-g", "--ngpus", type=int, choices=[1], default=1, help="a process is always one rank")
    add("-t", "--nthreads", type=int, choices=[1], default=1, help="a process is always one rank")
    add("--ranks", type=positive, metavar="N", help="with no launcher: ranks to start here (default: 2)")
    add("--interfaces", metavar="LIST", help="names or addresses of the planes (default: MRC_INTERFACES)")
    add("-J", "--json", action="store_true", help="print one JSON report, from rank 0")


def _sizes(arguments: argparse.Namespace) -> list[int]:
    size, last = arguments.minbytes, arguments.maxbytes
    if last is None:
        last = max(32 << 20, size or 0)
    if size is None:
        size = min(32 << 20, last)
    if size > last:
        raise UsageError(f"--minbytes ({size}) is more than --maxbytes ({last})")
    sizes: list[int] = []
    while size <= last:
        if len(sizes) == _MAX_SIZES:
            raise UsageError(f"that is more than {_MAX_SIZES} sizes: raise --stepbytes or use --stepfactor")
        sizes.append(size)
        size = max(size * arguments.stepfactor, 1) if arguments.stepfactor > 1 else size + arguments.stepbytes
    return sizes


def _measure(group: Group, workload: Workload, arguments: argparse.Namespace) -> Row:
    timeout = arguments.timeout
    for _ in range(arguments.warmup_iters):
        workload.start().wait(timeout)
    group.barrier().wait(timeout)
    began = time.perf_counter()
    for _ in range(arguments.iters):
        workload.start().wait(timeout)
    elapsed, wrong = (time.perf_counter() - began) / arguments.iters, 0
    for _ in range(arguments.check):
        workload.fill()
        workload.start().wait(timeout)
        wrong += workload.count_wrong()
    times, wrongs = group.all_gather(np.array([elapsed, wrong])).wait(timeout).T
    seconds = float(_AVERAGES[arguments.average](times))
    algbw = workload.nbytes / seconds / 1e9
    return {
        "time_us": seconds * 1e6,
        "algbw": algbw,
        "busbw": algbw * workload.kind.bus_factor(group.world_size),
        "wrong": int(wrongs.sum()) if arguments.check else None,
    }


def _rows(group: Group, arguments: argparse.Namespace) -> Iterator[Row]:
    kind = KINDS[arguments.collective]
    datatypes = [name for name in DATATYPES if name != "bfloat16"]  # which alone needs torch
    ops = OPS if arguments.op == "all" and kind.reduces else [arguments.op]
    for datatype, op, size in itertools.product(
        datatypes if arguments.datatype == "all" else [arguments.datatype], ops, _sizes(arguments)
    ):
        row: Row = {}
        for place in _PLACES:
            workload = Workload(group, kind, size, datatype, op, arguments.root, place == "in_place")
            row |= {"size": workload.nbytes, "count": workload.count, "type": datatype}
            row |= {"redop": op if kind.reduces else "none", "root": arguments.root if kind.rooted else -1}
            row[place] = _measure(group, workload, arguments)
            del workload  # before the next is allocated
        yield row


def _line(first: list[object], *places: list[object]) -> str:
    line = "{:>12}  {:>12}  {:>8}  {:>6}  {:>6}".format(*first)
    return line + "".join("  {:>9}  {:>6}  {:>6}  {:>6}".format(*place) for place in places)


def _print_heading(start: Row) -> None:
    print(
        "# mrc-perf {collective}: {ranks} ranks, {warmup_iters} warmup iters, {iters} iters".format(**start)
    )
    print(f"#\n#{'':51}{'out-of-place':^35}{'in-place':^35}".rstrip())
    names: list[object] = ["time", "algbw", "busbw", "#wrong"]
    units: list[object] = ["(us)", "(GB/s)", "(GB/s)", ""]
    print("#" + _line(["size", "count", "type", "redop", "root"], names, names)[1:])
    print("#" + _line(["(B)", "(elements)", "", "", ""], units, units)[1:].rstrip(), flush=True)


def _print_row(row: Row) -> None:
    places: list[list[object]] = [
        [
            f"{p['time_us']:.1f}",
            f"{p['algbw']:.3f}",
            f"{p['busbw']:.3f}",
            "N/A" if p["wrong"] is None else p["wrong"],
        ]
        for p in (row[place] for place in _PLACES)
    ]
    print(_line([row[key] for key in ("size", "count", "type", "redop", "root")], *places), flush=True)


def _sweep(group: Group, arguments: argparse.Namespace) -> int:
    start = {"collective": arguments.collective, "ranks": group.world_size}
    start |= {name: getattr(arguments, name) for name in ("iters", "warmup_iters", "check")}
    prints_table, rows = group.rank == 0 and not arguments.json, []
    if prints_table:
        _print_heading(start)
    for row in _rows(group, arguments):
        rows.append(row)
        if prints_table:
            _print_row(row)
    results = [row[place] for row in rows for place in _PLACES]
    wrong = sum(result["wrong"] or 0 for result in results)
    busbw = sum(result["busbw"] for result in results) / len(results)
    if prints_table:
        print(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}")
        print(f"# Avg bus bandwidth    : {busbw:.4g}")
    elif group.rank == 0:
        report = {
            "schema_version": 1,
            "start": start,
            "results": rows,
            "end": {"wrong": wrong, "avg_busbw": busbw},
        }
        print(json.dumps(report | ({"error": f"{wrong} elements were wrong"} if wrong else {}), indent=2))
    return FAILED if wrong else 0


def _run_rank(launch: Launch, arguments: argparse.Namespace, interfaces: str | None) -> int:
    """Only rank 0 raises, so that the ranks' shared stdout gets one JSON document."""
    try:
        with Group._join(launch, arguments.timeout, interfaces=interfaces) as group:
            return _sweep(group, arguments)
    except (Error, OSError, MemoryError, ValueError) as error:
        if launch.rank == 0:
            raise (UsageError if isinstance(error, ValueError) else Error)(str(error)) from error
        print(f"mrc-perf: rank {launch.rank}: {error}", file=sys.stderr)
        return FAILED


def _run_child(launch: Launch, arguments: argparse.Namespace, interfaces: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # rank 0 ends the run
    os.environ["LOCAL_RANK"] = str(launch.rank)
    sys.exit(_run_rank(launch, arguments, interfaces))


@contextlib.contextmanager
def _local_ranks(launch: Launch, arguments: argparse.Namespace, interfaces: str) -> Iterator[None]:
    fork, children = multiprocessing.get_context("fork"), []
    try:
        for rank in range(1, launch.size):
            child = fork.Process(target=_run_child, args=(launch._replace(rank=rank), arguments, interfaces))
            child.start()
            children.append(child)
        yield
        for child in children:
            child.join(arguments.timeout)
    finally:
        for child in children:
            child.kill()
            child.join()


def _local_launch(ranks: int) -> Launch:
    if ranks > _MAX_LOCAL_RANKS:
        raise UsageError(f"--ranks is at most {_MAX_LOCAL_RANKS}; use a launcher for more")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return Launch(0, ranks, *probe.getsockname())


def run(arguments: argparse.Namespace) -> int:
    _sizes(arguments)
    is_launched = "RANK" in os.environ or "WORLD_SIZE" in os.environ
    if is_launched and arguments.ranks:
        raise UsageError("--ranks starts ranks itself, but RANK or WORLD_SIZE says that a launcher has")
    try:
        launch = Launch.from_env() if is_launched else _local_launch(arguments.ranks or 2)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if arguments.root >= launch.size:
        raise UsageError(f"--root is {arguments.root}, but the last rank is {launch.size - 1}")
    if is_launched:
        return _run_rank(launch, arguments, arguments.interfaces)
    if not arguments.json:
        print(f"# RANK and WORLD_SIZE are not set, so {launch.size} ranks run on this machine", flush=True)
    interfaces = arguments.interfaces or "127.0.0.1"
    with _local_ranks(launch, arguments, interfaces):
        return _run_rank(launch, arguments, interfaces)
