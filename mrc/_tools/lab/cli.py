"""`mrc lab`: a fabric that stays up between commands."""

import argparse
import json
import os
import signal
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from mrc._tools.command import UsageError
from mrc._util.text import table
from mrc._util.units import format_rate, format_size, parse_duration, parse_share, parse_size
from mrc.lab import Lab, LeafSpine, Queue, daemon, isolate
from mrc.lab.daemon import Message

_REPORT_VERSION = 1


_VALUES: dict[str, Callable[[str], float]] = {"SHARE": parse_share, "BYTES": parse_size}
_FAULTS = {
    "drop": ("SHARE", "lose packets at random"),
    "black-hole": ("", "lose every packet, while links stay up"),
    "mtu-black-hole": ("BYTES", "lose longer IP packets, with no ICMP error"),
    "duplicate": ("SHARE", "deliver packets twice"),
    "corrupt": ("SHARE", "flip a bit of UDP payloads; checksums still pass"),
    "delay": ("TIME", "hold every packet, each way"),
    "reorder": ("SHARE [TIME]", "hold some packets while others overtake them"),
    "flap": ("DOWN UP", "be a black hole, or with --unplug lose the carrier, again and again"),
    "unplug": ("", "take the carrier from a host, NIC, spine or link"),
    "down": ("", "set a NIC down"),
    "reboot": ("TIME", "unplug a spine, let it draw traffic too early, then heal"),
}
_INJECT_HELP = "\n".join(
    [
        "targets:",
        "  lab, p1                 every plane, or one",
        "  h0, h0/p1               a host's cables, or one",
        "  p1/s2, p1/s2/l0         a spine, or its link to a leaf",
        "  h0/p1/outbound          one direction (or inbound) of a host, NIC or link",
        "\nfaults (a share is 2% or 0.02; a time is 3s, 25ms or 100us):",
        *(f"  {f'{kind} {values}':24}{summary}" for kind, (values, summary) in _FAULTS.items()),
    ]
)


def _print_table(*rows: Sequence[object]) -> None:
    print(*table(rows), sep="\n")


def _print_faults(report: Message) -> None:
    rows = [
        (f["id"], f["name"], "active" if f["active"] else "cleared", f["packets"]) for f in report["faults"]
    ]
    if rows:
        _print_table(("id", "fault", "state", "packets"), *rows)
    else:
        print("no faults")


def _print_lab(report: Message) -> None:
    nics = [
        (
            f"{host['name']}/{nic['interface']}",
            nic["ipv4"],
            nic["ipv6"],
            "up" if nic["up"] else "down",
            format_size(nic["tx_bytes"]),
            format_size(nic["rx_bytes"]),
        )
        for host in report["hosts"]
        for nic in host["nics"]
    ]
    _print_table(("nic", "ipv4", "ipv6", "link", "sent", "received"), *nics)
    planes = [
        (
            plane["name"],
            format_rate(plane["rate"]) if plane["rate"] else "unshaped",
            report["mtu"],
            plane["dropped"],
            plane["marked"],
            plane["trimmed"],
            ", ".join(format_size(spine["tx_bytes"]) for spine in plane["spines"]) or "-",
        )
        for plane in report["planes"]
    ]
    print()
    _print_table(("plane", "rate", "mtu", "dropped", "marked", "trimmed", "sent by s0, s1, ..."), *planes)
    print()
    _print_faults(report)


def _queue(arguments: argparse.Namespace) -> Queue:
    ecn = None
    if arguments.ecn is not None:
        low, _, high = arguments.ecn.partition(",")
        ecn = parse_size(low), parse_size(high or low)
    trim = None if arguments.trim is None else parse_size(arguments.trim)
    return Queue(limit=parse_size(arguments.queue), ecn=ecn, trim=trim)


def _up(arguments: argparse.Namespace) -> Message:
    rates = [None if rate.lower() == "none" else rate for rate in arguments.rate.split(",")]
    tiers = {name: getattr(arguments, name) for name in ("leaves", "spines", "uplink_rate")}
    given = {name: value for name, value in tiers.items() if value is not None}
    options: dict[str, Any] = {
        "rate": rates if len(rates) > 1 else rates[0],
        "mtu": arguments.mtu,
        "offloads": arguments.offloads,
        "fabric": LeafSpine(**given) if given else None,
        "queue": _queue(arguments),
    }
    planes = arguments.planes if arguments.planes is not None else len(rates) if len(rates) > 1 else 4
    return daemon.start(arguments.name, lambda: Lab(arguments.hosts, planes, **options))


def _inject(arguments: argparse.Namespace) -> Message:
    names = _FAULTS[arguments.fault][0].split()
    if not sum("[" not in name for name in names) <= len(arguments.values) <= len(names):
        raise UsageError(f"{arguments.fault} takes {' '.join(names) or 'no value'}")
    if arguments.unplug and arguments.fault != "flap":
        raise UsageError("--unplug goes with flap")
    values = [
        _VALUES.get(name, parse_duration)(text) for name, text in zip(names, arguments.values, strict=False)
    ]
    options = {"unplug": True} if arguments.unplug else {}
    return daemon.request(
        arguments.name,
        "inject",
        target=arguments.target,
        kind=arguments.fault,
        values=values,
        options=options,
    )


def _command(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise UsageError("name the command to run, after --")
    if words[0].startswith("-"):
        raise UsageError(f"put {words[0]} before the host and the command")
    return words


def _become(command: list[str]) -> NoReturn:
    """The command takes over this process, and with it the terminal, the signals and the exit status."""
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise OSError(f"cannot run {command[0]}: {error.strerror}") from None


def _run_on_host(arguments: argparse.Namespace) -> NoReturn:
    command = _command(arguments)
    os.environ[daemon.FOLDER_VARIABLE] = str(daemon.folder())  # The uid, and so the default, may change.
    daemon.join_host(arguments.name, arguments.host)
    _become(command)


def _run_isolated(arguments: argparse.Namespace) -> NoReturn:
    command = _command(arguments)
    isolate()
    _become(command)


def _configure_up(up: argparse.ArgumentParser) -> None:
    up.add_argument("--hosts", type=int, default=2, metavar="N", help="named h0, h1, ... (2)")
    up.add_argument("--planes", type=int, metavar="N", help="named p0, p1, ... (4, or one for each rate)")
    up.add_argument(
        "--rate", default="500M", help="of every port: one, or one per plane with commas, or none (500M)"
    )
    up.add_argument("--mtu", type=int, default=9000, metavar="BYTES", help="of every link (9000)")
    up.add_argument("--offloads", action="store_true", help="leave segmentation offloads on")
    up.add_argument("--leaves", type=int, metavar="N", help="make leaf-spine planes with so many leaves (2)")
    up.add_argument("--spines", type=int, metavar="N", help="make leaf-spine planes with so many spines (4)")
    up.add_argument("--uplink-rate", metavar="RATE", help="between leaves and spines (as --rate)")
    up.add_argument(
        "--queue", default="500K", metavar="SIZE", help="the backlog at which a port drops (500K)"
    )
    up.add_argument("--ecn", metavar="LOW,HIGH", help="the backlogs between which marking rises to certainty")
    up.add_argument("--trim", metavar="SIZE", help="the backlog at which MRC writes are trimmed")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def add(
        name: str,
        summary: str,
        act: Callable[[argparse.Namespace], Message],
        show: Callable[[Message], None] | None = None,
    ) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary)
        action.set_defaults(act=act, show=show)
        if name != "isolate":
            action.add_argument("--name", default="default", help="which lab, if there are several")
        if show:
            action.add_argument("-J", "--json", action="store_true", help="print only JSON")
        return action

    _configure_up(add("up", "build a fabric and leave it running", _up, _print_lab))
    add("show", "print addresses, counters and faults", lambda a: daemon.request(a.name, "show"), _print_lab)
    on_host = add("run", "run a command on a host", _run_on_host)
    on_host.add_argument("host", metavar="HOST", help="h0, h1, ...")
    inject = add("inject", "start a fault", _inject, _print_faults)
    inject.epilog, inject.formatter_class = _INJECT_HELP, argparse.RawDescriptionHelpFormatter
    inject.add_argument("target", metavar="TARGET", help="where, as below")
    inject.add_argument("fault", metavar="FAULT", choices=_FAULTS, help="what, as below")
    inject.add_argument("values", metavar="VALUE", nargs="*", default=[], help="how much")
    inject.add_argument("--unplug", action="store_true", help="flap by losing the carrier")
    clear = add(
        "clear", "end faults", lambda a: daemon.request(a.name, "clear", numbers=a.ids), _print_faults
    )
    clear.add_argument("ids", metavar="ID", type=int, nargs="*", help="which faults (all)")
    add(
        "down",
        "end the fabric and every process on it",
        lambda a: daemon.request(a.name, "down"),
        lambda _: None,
    )
    isolated = add("isolate", "run a command with the right to build labs", _run_isolated)
    for action in on_host, isolated:
        action.add_argument(
            "words", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="with its arguments"
        )


def run(arguments: argparse.Namespace) -> int:
    try:
        report = arguments.act(arguments)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if arguments.json:
        print(json.dumps({"version": _REPORT_VERSION, "name": arguments.name, **report}, indent=2))
    else:
        arguments.show(report)
    return 0
