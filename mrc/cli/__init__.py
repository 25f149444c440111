"""The `mrc` command.

Each subcommand is a package in `mrc._tools` with `configure(parser)` and `run(arguments) -> int`. Only the
chosen one is imported, so that no command pays for another's dependencies.
"""

import importlib
import sys
from collections.abc import Sequence

import mrc
from mrc._tools.command import Parser, run_command

__all__ = ["main"]

_COMMANDS = {
    "cp": "copy files to or from another host over every plane, as scp would",
    "doctor": "check planes, MTU, offloads, buffers and routing, and name the fix for each fault",
    "key": "show, export or import the key that admits peers",
    "lab": "bring a namespace fabric up or down, run a command on a host, inject a fault",
    "ctl": "set up VLAN planes, EV profiles and SRv6; deny and allow paths",
    "top": "watch the planes and paths of a running process",
    "metrics": "print or serve the Prometheus metrics of running processes",
    "map": "probe every path and locate the bad link",
    "sim": "run the real core on a simulated cluster",
    "env": "print the shell commands that set up NCCL, MPI or the C library",
    "plan": "size a multi-plane Clos network",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(
        prog="mrc", description="Tools for Multipath Reliable Connection.", epilog="mrc-perf measures a path."
    )
    version = f"mrc {mrc.__version__}" if "--version" in words else ""  # it takes a search of the path
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"mrc._tools.{name}")
            module.configure(subparser)
            subparser.set_defaults(run=module.run)
    return run_command(parser, words)
