"""`mrc ctl`: set up this host's planes from a file, and steer running processes."""

import argparse
import contextlib
import json
import re
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from mrc import Error
from mrc._profile import MAX_EVS, ConfigError, load
from mrc._tools.admin_client import Client, list_endpoints, name_of, select, talking_to
from mrc._tools.command import FAILED, UsageError
from mrc._tools.ctl import _live
from mrc._util.records import Record
from mrc._util.text import printable

_REPORT_VERSION = 1


def _report(arguments: argparse.Namespace, fields: dict[str, Any], lines: list[str]) -> int:
    if arguments.json:
        print(json.dumps({"schema_version": _REPORT_VERSION, **fields}), flush=True)
    elif lines:
        print("\n".join(map(printable, lines)), flush=True)
    return 0


def _change_host(arguments: argparse.Namespace) -> int:
    config = load(arguments.file, arguments.deny) if arguments.verb == "apply" else None
    from mrc._tools.ctl._apply import apply  # pyroute2 is slow to load, and only this needs it

    changes, kept, absent = apply(
        config, arguments.state_dir, prune=arguments.prune, dry_run=arguments.dry_run
    )
    count = f"{len(changes)} change{'s' * (len(changes) != 1)}"
    summary = (
        "nothing to change" if not changes else f"{'would make' if arguments.dry_run else 'made'} {count}"
    )
    listed = [{"action": action, "item": str(item)} for action, item in changes]
    lines = [f"{action} {item}" for action, item in changes]
    if arguments.dry_run:
        lines += [f"keep {item}" for item in kept]
    lines.append(summary)
    if kept:
        lines.append(
            f"{'would keep' if arguments.dry_run else 'kept'} {len(kept)} item{'s' * (len(kept) != 1)} of"
            " earlier files that this one lacks; -n lists them, and --prune removes them"
        )
    fields = {"dry_run": arguments.dry_run, "changes": listed, "kept": list(map(str, kept)), "absent": absent}
    if not absent:
        return _report(arguments, fields, lines)
    error = (
        f"this host has no {', '.join(absent)}, so only the other planes are set up; apply again when it has"
    )
    _report(arguments, fields | {"error": error}, lines)
    if not arguments.json:
        print(f"mrc: {printable(error)}", file=sys.stderr)
    return FAILED


def _show(arguments: argparse.Namespace) -> int:
    config = load(arguments.file, arguments.deny)
    profile, denied = config.profile, config.denied_evs()
    evs = []
    lines = [
        f"planes: {', '.join(plane.interface for plane in config.planes) or 'found by probing'}",
        f"profile: {profile.mode}, format {profile.format}",
    ]
    for number, slots in enumerate(zip(*profile.tables, strict=True)):
        ports, labels = [ev.source_port for ev in slots], [ev.flow_label for ev in slots]
        paths = config.paths(number)
        evs.append(
            {
                "ev": number,
                "interface": slots[0].interface,
                "source_ports": ports,
                "flow_labels": labels,
                "denied": number in denied,
                "paths": [
                    {"nodes": p.nodes, "program": str(p.program), "denied": config.deny.covers(number, p)}
                    for p in paths.values()
                ],
            }
        )
        label = f" label {','.join(f'{label:#x}' for label in labels)}" if any(labels) else ""
        where = f"{slots[0].interface or 'any plane'} port {','.join(map(str, ports))}{label}"
        lines.append(f"EV {number}: {where}{' (denied)' * (number in denied)}")
        lines += [
            f"    {' > '.join(path.nodes)}  {path.program}{' (denied)' * config.deny.covers(number, path)}"
            for path in paths.values()
        ]
    planes = [plane.interface for plane in config.planes]
    fields = {"planes": planes, "mode": profile.mode, "format": profile.format, "evs": evs}
    return _report(arguments, fields, lines)


def _request(arguments: argparse.Namespace, client: Client) -> Record:
    verb = arguments.verb
    if verb in ("deny", "allow"):
        return _live.deny(client, sorted({ev for run in arguments.evs for ev in run}), verb == "deny")
    if verb in ("drain", "undrain"):
        return _live.drain(client, arguments.interfaces, verb == "drain")
    return _live.evs(client) if verb == "evs" else _live.summary(client)


def _describe(name: str, record: Record) -> list[str]:
    def listed(items: list[object]) -> str:
        return ",".join(map(str, items)) or "none"

    if "evs" not in record:
        facts = "; ".join(f"{key} {listed(record[key])}" for key in ("planes", "down", "denied", "drained"))
        return [f"{name}: connections {record['connections']}; {facts}"]
    if not record["evs"]:
        return [f"{name}: no connections"]
    row = "{ev:>4} {source_port:>6}  {state:<11} {sent:>12} {lost:>9}  {planes}".format
    heading = row(ev="EV", source_port="port", state="state", sent="sent", lost="lost", planes="planes")
    return [f"{name}:", heading, *(row(**{**ev, "planes": listed(ev["planes"])}) for ev in record["evs"])]


def _each_endpoint(arguments: argparse.Namespace) -> int:
    """One that fails does not keep the rest from being reached."""
    listing = arguments.verb == "list"
    endpoints = list_endpoints() if listing else select(arguments.pid, arguments.port, many=arguments.all)
    records, lines = [], [] if endpoints else ["no endpoints in this network namespace"]
    errors: list[str] = []
    for endpoint in endpoints:
        try:
            with talking_to(endpoint) as client:
                record = _request(arguments, client)
            lines += _describe(name_of(endpoint), record)
        except Error as error:
            record = {"error": str(error)}
            # Other users' processes belong in a listing, and are no failure of it.
            (lines if listing else errors).append(f"{name_of(endpoint)}: {error}")
        records.append({"pid": endpoint.pid, "port": endpoint.port, **record})
    _report(arguments, {"endpoints": records, **({"error": "; ".join(errors)} if errors else {})}, lines)
    for message in () if arguments.json else errors:
        print(f"mrc: {printable(message)}", file=sys.stderr)
    return FAILED if errors else 0


def _events(arguments: argparse.Namespace) -> int:
    endpoints = select(arguments.pid, arguments.port, many=arguments.all)
    with contextlib.suppress(KeyboardInterrupt):
        for event in _live.events(endpoints, arguments.follow):
            when = datetime.fromtimestamp(event["time"]).isoformat(" ", "milliseconds")
            parts = [
                "{} pid {pid} port {port}: {kind} {interface} to {remote}".format(when, **event),
                "" if event["ev"] is None else f"EV {event['ev']}",
                f"connection {event['connection']}",
                event["detail"],
                f"after {event['missed']} missed events" if event["missed"] else "",
            ]
            _report(arguments, event, [", ".join(filter(None, parts))])
    return 0


def _ev_range(word: str) -> range:
    match = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", word)
    if match is None or not int(match[1]) <= int(match[2] or match[1]) < MAX_EVS:
        raise argparse.ArgumentTypeError(f"{word!r} is no EV from 0 to {MAX_EVS - 1}, or range such as 4-7")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _ev_list(word: str) -> list[int]:
    return [ev for part in word.strip(",").split(",") for ev in _ev_range(part.strip())]


def configure(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def add(name: str, act: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        verb = verbs.add_parser(name, help=summary, description=summary)
        verb.add_argument("-J", "--json", action="store_true", help="print JSON")
        verb.set_defaults(act=act)
        return verb

    show = add("show", _show, "check a file and list its EVs, without looking at the host")
    apply = add("apply", _change_host, "make the VLANs, addresses, routes and rules that a file names")
    remove = add("remove", _change_host, "undo everything that apply made")
    apply.add_argument(
        "--prune", action="store_true", help="also remove what earlier files made and this one lacks"
    )
    remove.set_defaults(prune=True)
    for verb in show, apply:
        verb.add_argument("file", metavar="FILE")
        verb.add_argument(
            "--deny",
            action="append",
            default=[],
            metavar="LIST",
            help="a deny list from 'mrc map' to obey too",
        )
    for verb in apply, remove:
        verb.add_argument("-n", "--dry-run", action="store_true", help="list the changes and make none")
        verb.add_argument(
            "--state-dir",
            type=Path,
            default=Path("/run/mrc"),
            metavar="DIR",
            help="where earlier values are recorded (default %(default)s)",
        )

    add("list", _each_endpoint, "list the running endpoints of this network namespace")
    evs = add("evs", _each_endpoint, "show the state of a running process's EVs")
    deny = add("deny", _each_endpoint, "stop a running process from sending on some EVs")
    allow = add("allow", _each_endpoint, "undo deny")
    drain = add("drain", _each_endpoint, "move a running process's traffic off some planes")
    undrain = add("undrain", _each_endpoint, "undo drain")
    events = add("events", _events, "print the changes to a running process's paths and planes")
    events.add_argument("-f", "--follow", action="store_true", help="go on until Ctrl-C or the process ends")
    for verb in deny, allow:
        verb.add_argument("evs", nargs="+", type=_ev_list, metavar="EV", help="numbers or ranges: 1,4-7")
    for verb in drain, undrain:
        verb.add_argument("interfaces", nargs="+", metavar="INTERFACE")
    for verb in evs, deny, allow, drain, undrain, events:
        verb.add_argument("--pid", type=int, help="the process, if several are running")
        verb.add_argument("-p", "--port", type=int, help="the endpoint with this UDP port")
        verb.add_argument("--all", action="store_true", help="every process")


def run(arguments: argparse.Namespace) -> int:
    try:
        status: int = arguments.act(arguments)
    except ConfigError as error:
        raise UsageError(str(error)) from None
    return status
