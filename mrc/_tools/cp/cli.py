"""`mrc cp`: the command line, and who starts whom."""

import argparse
import contextlib
import glob
import json
import os
import shlex
import sys
import time

import mrc
from mrc._tools.command import FAILED, UsageError, between, flag_type
from mrc._tools.cp._ends import dial, open_endpoint, run_end, serve
from mrc._tools.cp._operands import Operand, parse_operand
from mrc._tools.cp._orders import Orders, as_text
from mrc._tools.cp._shell import Agent, Shell
from mrc._tools.cp._sources import name_of
from mrc._tools.cp._tally import Counts, Tally
from mrc._util.text import printable
from mrc._util.units import format_duration, format_rate, format_size

_SCHEMA_VERSION = 1
_MOST_PROBLEMS = 1000  # that a report lists
_SSH_FLAGS = {"P": "PORT", "i": "IDENTITY", "F": "CONFIG", "J": "JUMP_HOST", "o": "OPTION"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [[user@]host:]SOURCE... [[user@]host:]DESTINATION"
    add = parser.add_argument
    add("operands", nargs="*", help=argparse.SUPPRESS)
    add("-r", "-R", "--recursive", action="store_true", help="copy folders")
    add("-p", action="store_true", help="as for scp; modes and times are always kept")
    add("-C", action="store_true", help="as for scp; nothing is compressed")
    add("-v", action="count", default=0, help="for ssh, as with scp")
    add("-q", "--quiet", action="store_true", help="print only errors")
    add("--json", action="store_true", help="print only a JSON report")
    add("-e", "--rsh", type=flag_type(shlex.split), metavar="COMMAND", help="the remote shell (ssh)")
    for letter, meaning in _SSH_FLAGS.items():
        add(f"-{letter}", action="append", default=[], metavar=meaning, help="for ssh, as with scp")
    add("--mrc-path", metavar="COMMAND", help="what runs mrc on the other host")
    add("--udp-port", type=between(int, 1, 65535), metavar="PORT", help="where the other host listens (any)")
    add("--interfaces", metavar="LIST", help="use only these interfaces, at both ends (MRC_INTERFACES)")
    add("--agent", action="store_true", help=argparse.SUPPRESS)


def _shell(arguments: argparse.Namespace) -> Shell:
    if arguments.rsh == []:
        raise UsageError("-e needs a command")
    words = arguments.rsh or ["ssh", "-T", "-x", "-a", "-oClearAllForwardings=yes", "-oRemoteCommand=none"]
    for letter in _SSH_FLAGS:
        for value in getattr(arguments, letter):
            words += ["-p" if letter == "P" else f"-{letter}", value]
    return Shell(words + ["-v"] * arguments.v, arguments.mrc_path)


def _by_host(sources: list[Operand]) -> list[list[Operand]]:
    hosts: dict[tuple[str, str, str], list[Operand]] = {}
    names: dict[bytes, Operand] = {}
    for source in dict.fromkeys(sources):
        name = name_of(os.fsencode(source.path))
        if names.setdefault(name, source) != source and not (source.host and glob.has_magic(source.path)):
            raise UsageError(f"two sources are named {os.fsdecode(name)!r}, and one would replace the other")
        hosts.setdefault((source.user, source.host, source.port), []).append(source)
    return list(hosts.values())


def _display(orders: Orders, tally: Tally) -> contextlib.AbstractContextManager[None]:
    if not orders.count:
        return contextlib.nullcontext()
    from mrc._tools.cp._progress import progress_bar

    return progress_bar(tally)


def _copy_here(shell: Shell, far: Operand, sends: bool, port: int, orders: Orders, tally: Tally) -> None:
    with Agent(shell, far) as agent:
        agent.order(orders, sends=not sends, port=port)
        with open_endpoint(orders) as endpoint:
            connection = dial(endpoint, agent.addresses())
            with _display(orders, tally):
                run_end(connection, sends, orders, tally)


def _copy_between(
    shell: Shell, source: Operand, target: Operand, port: int, orders: Orders, tally: Tally
) -> None:
    with Agent(shell, source) as sender:
        sender.expect("version")  # one password prompt at a time
        with Agent(shell, target) as receiver:
            receiver.order(orders, sends=False, port=port)
            sender.order(orders, sends=True, dial=receiver.addresses())
            with _display(orders, tally):
                for kind, value in sender.messages():
                    if kind == "done":
                        return
                    if kind == "counts":
                        tally.counts = Counts(**value)
                    else:
                        tally.problem(value)


def _copy(
    arguments: argparse.Namespace, shell: Shell, sources: list[Operand], target: Operand, tally: Tally
) -> None:
    source, port = sources[0], arguments.udp_port or 0
    orders = Orders(
        sources=[as_text(each.path) for each in sources],
        source_host=source.host,
        destination=as_text(target.path),
        destination_host=target.host,
        recursive=arguments.recursive,
        several=len(arguments.operands) > 2,
        count=sys.stderr.isatty() and not (arguments.quiet or arguments.json),
        secret=os.urandom(32).hex(),
        interfaces=arguments.interfaces if source.host or target.host else "lo",
    )
    if source.host and target.host:
        _copy_between(shell, source, target, port, orders, tally)
    else:
        _copy_here(shell, source if source.host else target, not source.host, port, orders, tally)


def _summary(report: dict[str, float], is_whole: bool) -> str:
    files, skipped = report["files"], report["files_skipped"]
    rate = format_rate(report["bytes_sent"] * 8 / report["transfer_seconds"])
    text = f"{files} file{'s' * (files != 1)}, {format_size(report['bytes_sent'])}"
    text += f" in {format_duration(report['seconds'])} ({rate} once connected)"
    text += f"; {skipped} already there" if skipped else ""
    return text if is_whole else f"{text}; not everything was copied"


def run(arguments: argparse.Namespace) -> int:
    if arguments.agent:
        return serve()
    if len(arguments.operands) < 2:
        raise UsageError("give a source and a destination (see 'mrc cp --help')")
    *sources, target = map(parse_operand, arguments.operands)
    shell, groups, began = _shell(arguments), _by_host(sources), time.monotonic()
    problems: list[str] = []
    done: list[Counts] = []

    def on_problem(text: str) -> None:
        if len(problems) < _MOST_PROBLEMS:
            problems.append(text)
        if not arguments.json:
            print(f"mrc: {printable(text)}", file=sys.stderr)

    for group in groups:
        tally = Tally(on_problem)
        try:
            _copy(arguments, shell, group, target, tally)
        except (mrc.Error, OSError) as error:
            tally.problem(str(error))
        done.append(tally.counts)
    counted = "files", "files_skipped", "bytes_sent", "bytes_skipped"
    report = {key: sum(getattr(counts, key) for counts in done) for key in counted}
    report |= {"seconds": time.monotonic() - began, "transfer_seconds": sum(each.seconds for each in done)}
    if arguments.json:
        failure = {"error": problems[-1]} if problems else {}
        print(
            json.dumps(
                {"schema_version": _SCHEMA_VERSION, **report, "problems": problems, **failure}, indent=2
            )
        )
    elif not arguments.quiet and (not problems or report["files"] or report["files_skipped"]):
        print(_summary(report, not problems))
    return FAILED if problems else 0
