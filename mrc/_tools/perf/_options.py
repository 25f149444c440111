"""The flags of the pair tests, and what they ask for."""

import argparse
import os
import secrets
from typing import Any

from mrc._tools.command import LONGEST_SECONDS, UsageError, between, forbid
from mrc._tools.dialling import add_dialling, tool_options
from mrc._tools.perf._messages import MAX_BURST, MAX_DEPTH, MAX_PATHS, MAX_STREAMS, Plan
from mrc._tools.perf._server import Limits
from mrc._tools.perf._streams import MAX_ROUND_TRIPS
from mrc._util.units import format_size, parse_duration, parse_size

_LARGEST = (1 << 63) - 1
_LATENCY_SECONDS, _LATENCY_LENGTH = 2.0, 8
_SERVER_FLAGS = ("one_off", "max_memory", "max_time")
_CLIENT_FLAGS = (
    "time",
    "bytes",
    "interval",
    "length",
    "parallel",
    "reverse",
    "bidir",
    "depth",
    "verify",
    "tcp",
    "congestion",
    "timeout",
)


_size, _seconds = between(parse_size, 1, _LARGEST), between(parse_duration, 0.001, LONGEST_SECONDS)


def _add_common(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    add("-c", "--client", metavar="HOST", required=required, help="run a test against this server")
    add_dialling(parser)
    add("-B", "--bind", metavar="ADDRESS", help="use only this local address")
    add("--paths", type=between(int, 1, MAX_PATHS), metavar="N", help="paths to spray over")
    add("--burst", type=between(int, 1, MAX_BURST), metavar="N", help="most packets on a path at a time")
    add("--threads", type=between(int, 1, 16), metavar="N", help="engine threads at this end (1)")
    add("--tcp", action="store_true", help="run the same workload over TCP")
    add("-C", "--congestion", metavar="NAME", help="TCP's congestion control, such as cubic or bbr")


def configure_throughput(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--server", action="store_true", help="serve tests; each client sets its own")
    _add_common(parser, required=False)
    client = parser.add_argument_group("client")
    add = client.add_mutually_exclusive_group().add_argument
    add("-t", "--time", type=_seconds, metavar="SECONDS", help="how long to send (10)")
    add("-n", "--bytes", type=_size, metavar="SIZE", help="send exactly this much instead")
    add = client.add_mutually_exclusive_group().add_argument
    add("-R", "--reverse", action="store_true", help="the server sends")
    add("--bidir", action="store_true", help="both ends send")
    add = client.add_argument
    add(
        "-i",
        "--interval",
        type=between(parse_duration, 0, LONGEST_SECONDS),
        metavar="SECONDS",
        help="0 for no reports (1)",
    )
    add("-l", "--length", type=_size, metavar="SIZE", help="of each message (1M)")
    add("-P", "--parallel", type=between(int, 1, MAX_STREAMS), metavar="N", help="connections each way (1)")
    add("--depth", type=between(int, 1, MAX_DEPTH), metavar="N", help="messages in flight on each (16)")
    add("--verify", action="store_true", help="check every byte")
    add = parser.add_argument_group("server").add_argument
    add("-1", "--one-off", action="store_true", help="exit after one test")
    add("--max-memory", type=_size, metavar="SIZE", help="for all running tests together (2G)")
    add("--max-time", type=_seconds, metavar="SECONDS", help="for one test (3600)")


def configure_latency(parser: argparse.ArgumentParser) -> None:
    _add_common(parser, required=True)
    parser.add_argument("-l", "--length", type=_size, metavar="SIZE", help="of each message (8)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-t", "--time", type=_seconds, metavar="SECONDS", help="how long to measure (2)")
    add("-n", "--iterations", type=between(int, 1, MAX_ROUND_TRIPS), metavar="N", help="round trips instead")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def check_role(arguments: argparse.Namespace) -> None:
    if arguments.server == (arguments.client is not None):
        raise UsageError("give either -s to serve or -c HOST to test (see 'mrc-perf --help')")
    if arguments.server:
        forbid(arguments, _CLIENT_FLAGS, "is for the client, which sets the test")
    else:
        forbid(arguments, _SERVER_FLAGS, "is for the server")


def chosen_limits(arguments: argparse.Namespace) -> Limits:
    return Limits(**_given(memory=arguments.max_memory, seconds=arguments.max_time))


def chosen_endpoint(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.bind is not None:
        forbid(arguments, ("interfaces",), "and --bind both choose the addresses: give one")
    interfaces = arguments.interfaces if arguments.bind is None else arguments.bind
    options = tool_options(arguments, interfaces=interfaces)
    return options | _given(paths=arguments.paths, burst=arguments.burst, threads=arguments.threads)


def _plan(arguments: argparse.Namespace, amount: int | None, seconds: float, **fields: Any) -> Plan:
    if arguments.tcp:
        forbid(arguments, ("paths", "burst", "bind", "threads"), "does not apply to --tcp")
    else:
        forbid(arguments, ("congestion",), "needs --tcp")
    plan = Plan(
        seconds=0.0 if amount else arguments.time or seconds,
        amount=amount or 0,
        tcp=arguments.tcp,
        seed=secrets.randbits(63),
        **_given(congestion=arguments.congestion, paths=arguments.paths, burst=arguments.burst, **fields),
    )
    needed, present = plan.memory(on_server=False), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise UsageError(f"the test needs {format_size(needed)}, and this machine has {format_size(present)}")
    return plan


def throughput_plan(arguments: argparse.Namespace) -> Plan:
    if 0 < (arguments.interval or 0) < 0.01:
        raise UsageError("--interval is 0, or at least 0.01")
    return _plan(
        arguments,
        arguments.bytes,
        Plan.seconds,
        length=arguments.length,
        parallel=arguments.parallel,
        depth=arguments.depth,
        forward=not arguments.reverse,
        reverse=arguments.reverse or arguments.bidir,
        verify=arguments.verify,
    )


def latency_plan(arguments: argparse.Namespace) -> Plan:
    length = arguments.length or _LATENCY_LENGTH
    return _plan(arguments, arguments.iterations, _LATENCY_SECONDS, length=length, latency=True)
