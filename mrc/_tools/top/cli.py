"""`mrc top`: watch the connections, planes and paths of a running process."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable

from rich.console import Console

from mrc._tools.admin_client import MOST_WITH_PATHS, Busy, Listing
from mrc._tools.command import UsageError, flag_type
from mrc._tools.internals import LineFormatter, format_line
from mrc._tools.top import _feed, _screen
from mrc._tools.top._view import render
from mrc._tools.top._watch import Watch
from mrc._util.units import parse_duration

_NUMBERS = {  # the default, the least, the most and the help
    "interval": (1.0, 0.05, 3600, "seconds between readings"),
    "connections": (32, 1, 65536, "how many connections to list"),
    "paths": (1, 0, MOST_WITH_PATHS, "with --json, how many of them list their paths"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", nargs="?", type=int, metavar="PID", help="the process, if several are running")
    add("-p", "--port", type=int, help="the endpoint with this UDP port")
    add("--once", action="store_true", help="print one interval, or with --json one snapshot, and exit")
    add("-J", "--json", action="store_true", help="print snapshots and events as JSON lines")
    for name, (default, _, _, summary) in _NUMBERS.items():
        flags = ["-i", f"--{name}"] if name == "interval" else [f"--{name}"]
        kind = flag_type(parse_duration) if name == "interval" else int
        add(*flags, type=kind, default=default, metavar="N", help=f"{summary} (default {default:g})")


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def _repeat(step: Callable[[], None], interval: float) -> None:
    while True:
        time.sleep(interval)
        try:
            step()
        except Busy as error:
            print(f"mrc: {error}; still trying", file=sys.stderr)


def _print_json(arguments: argparse.Namespace, endpoint: Listing) -> None:
    formatter, query = LineFormatter(), {"connections": arguments.connections, "paths": arguments.paths}

    def step() -> None:
        _write(_feed.read(endpoint, formatter.serial, query, formatter.format))

    step()
    if not arguments.once:
        _repeat(step, arguments.interval)


def _show(arguments: argparse.Namespace, endpoint: Listing) -> None:
    watch, console = Watch(endpoint, arguments.connections), Console(highlight=False)

    def step() -> None:
        watch.refresh()
        with console.capture() as capture:
            console.print(render(watch, console.width, None, unicode=not console.options.ascii_only))
        _write(
            "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines()) + "\n" * (not arguments.once)
        )

    if arguments.once:
        time.sleep(arguments.interval)
        step()
    elif sys.stdout.isatty() and not console.is_dumb_terminal:
        _screen.show(watch, console, arguments.interval)
    else:
        _repeat(step, arguments.interval)


def run(arguments: argparse.Namespace) -> int:
    for name, (_, least, most, _) in _NUMBERS.items():
        if not least <= getattr(arguments, name) <= most:
            raise UsageError(f"--{name} is {getattr(arguments, name)}; allowed: {least} to {most}")
    endpoint = _feed.choose(arguments.pid, arguments.port)
    try:
        with contextlib.suppress(*() if arguments.once else (KeyboardInterrupt,)):
            (_print_json if arguments.json else _show)(arguments, endpoint)
    except _feed.Ended as end:
        if arguments.once:
            raise
        fields = {"time": time.time(), "pid": endpoint.pid, "port": endpoint.port}
        _write(format_line("end", fields) if arguments.json else f"{end}\n")
    except BrokenPipeError:  # The reader has all that it wants, and Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
