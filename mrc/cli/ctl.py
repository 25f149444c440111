"""`mrc ctl`: set up this host's planes from a file, and steer running processes."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mrc._command import UsageError
from mrc.ctl import _config
from mrc.ctl._section import ConfigError

_REPORT_VERSION = 1


def _report(arguments: argparse.Namespace, fields: dict[str, Any], lines: list[str]) -> int:
    print(json.dumps({"version": _REPORT_VERSION, **fields}) if arguments.json else "\n".join(lines))
    return 0


def _change_host(arguments: argparse.Namespace) -> int:
    config = _config.load(arguments.file, arguments.deny) if arguments.verb == "apply" else None
    from mrc.ctl._apply import apply  # pyroute2 is slow to load, and only this needs it

    changes = apply(config, arguments.state_dir, dry_run=arguments.dry_run)
    count = f"{len(changes)} change{'s' * (len(changes) != 1)}"
    summary = (
        "nothing to change" if not changes else f"{'would make' if arguments.dry_run else 'made'} {count}"
    )
    listed = [{"action": action, "item": str(item)} for action, item in changes]
    lines = [f"{action} {item}" for action, item in changes]
    return _report(arguments, {"dry_run": arguments.dry_run, "changes": listed}, [*lines, summary])


def _show(arguments: argparse.Namespace) -> int:
    config = _config.load(arguments.file, arguments.deny)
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


def configure(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def add(name: str, act: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        verb = verbs.add_parser(name, help=summary, description=summary)
        verb.add_argument("-J", "--json", action="store_true", help="print JSON")
        verb.set_defaults(act=act)
        return verb

    show = add("show", _show, "check a file and list its EVs, without looking at the host")
    apply = add("apply", _change_host, "make this host's VLANs, addresses, routes and rules match a file")
    remove = add("remove", _change_host, "undo everything that apply made")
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


def run(arguments: argparse.Namespace) -> int:
    try:
        status: int = arguments.act(arguments)
    except ConfigError as error:
        raise UsageError(str(error)) from None
    return status
