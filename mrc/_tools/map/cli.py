"""`mrc map`: probe every path to some peers, and with source routes name the bad link."""

import argparse
import contextlib
import os
from pathlib import Path

import mrc
from mrc._profile import Config, Srv6, load, profile_of
from mrc._tools.command import FAILED, UsageError, between
from mrc._tools.internals import default_port, endpoint_options
from mrc._tools.map import _flows, _report
from mrc._tools.map._prober import Flow, Prober
from mrc._tools.map._survey import survey


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("hosts", nargs="*", metavar="HOST", help="runs 'mrc-perf -s'; with SRv6 the default is every peer")
    add("-p", "--port", type=between(int, 1, 65535), help="the peers' port (default MRC_PORT, or 4971)")
    add("-f", "--profile", metavar="FILE", help="probe the EVs of this controller file (default MRC_PROFILE)")
    add("-o", "--deny-list", type=Path, metavar="FILE", help="write the faults for 'mrc ctl apply --deny'")
    add("--interfaces", metavar="LIST", help="the planes, if no file names them (default: found by probing)")
    for flags, kind, default, summary in (
        (["--paths"], between(int, 1, 256), 32, "source ports per plane, if no file lists EVs"),
        (["-n", "--count"], between(int, 1, 10000), 400, "probes per path, at first"),
        (["--rate"], between(int, 1, 20000), 4000, "probes per second"),
        (["--threshold"], between(float, 0, 99), 1, "the loss, in percent, above which a path is lossy"),
        (["--timeout"], between(float, 0.01, 60), 1, "seconds to wait for an answer"),
    ):
        add(*flags, type=kind, default=default, metavar="N", help=f"{summary} (default {default})")
    add("--all", action="store_true", help="list every path, not only the lossy ones")
    add("-J", "--json", action="store_true", help="print JSON")


def _check_deny_list(arguments: argparse.Namespace, srv6: Srv6 | None) -> None:
    target: Path = arguments.deny_list
    if srv6 is None:
        raise UsageError('--deny-list needs source routes: a --profile whose format is "srv6"')
    if target.exists() and target.samefile(arguments.profile):
        raise UsageError(f"--deny-list would overwrite {arguments.profile}; give it a file of its own")
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise UsageError(f"--deny-list: cannot write {target}")


def _source_routed(
    arguments: argparse.Namespace, config: Config, srv6: Srv6, prober: Prober, held: contextlib.ExitStack
) -> tuple[list[Flow], list[str]]:
    if arguments.interfaces:
        raise UsageError(f"--interfaces cannot narrow the SRv6 planes of {config.file}")
    targets = _flows.srv6_targets(config, srv6, arguments.hosts)
    routes, notes = _flows.SourceRoutes(config, srv6), []
    options = endpoint_options(interfaces=[plane.interface for plane in config.planes])
    if options.get("secret"):  # Such a peer answers only those who have a connection to it.
        endpoint = held.enter_context(mrc.Endpoint(profile=config.file, secret=options["secret"]))
        for node, address in {peer.node: addresses[0] for peer, addresses in targets.items()}.items():
            try:
                _flows.pairs_of(endpoint.connect((str(address), arguments.port), timeout=3), node)
            except mrc.ConnectError as error:
                notes.append(f"{node}: {error}")
    flows = _flows.claiming(
        profile_of(config), prober, lambda table: routes.flows(prober, table or (), targets, arguments.port)
    )
    notes += [
        f"not probed: every path to {node} on {plane} is denied" for plane, node in sorted(routes.barred)
    ]
    return flows, notes


def _hashed(
    arguments: argparse.Namespace, config: Config | None, prober: Prober, held: contextlib.ExitStack
) -> list[Flow]:
    if not arguments.hosts:
        raise UsageError("give a HOST that runs 'mrc-perf -s', or a --profile with SRv6 peers")
    profile = profile_of(config) if config else None
    interfaces = arguments.interfaces or (list(profile.interfaces) if profile else None) or None
    # A connection finds the planes as an application's would, and lets a peer with a secret answer. It does
    # without the profile, whose ports the probes need.
    options = endpoint_options(interfaces=interfaces)
    options.pop("profile", None)
    endpoint = held.enter_context(mrc.Endpoint(**options))
    pairs = []
    for host in dict.fromkeys(arguments.hosts):
        has_port = host.count(":") == 1 or "]:" in host or "," in host
        connection = endpoint.connect(host if has_port else (host.strip("[]"), arguments.port))
        pairs += _flows.pairs_of(connection, host)
    flows = _flows.claiming(
        profile, prober, lambda table: _flows.hashed(prober, pairs, table, arguments.paths)
    )
    if not flows:
        raise mrc.Error(f"{arguments.profile} has no EV on the planes that reach {arguments.hosts[0]}")
    return flows


def run(arguments: argparse.Namespace) -> int:
    try:
        arguments.port = arguments.port or default_port()
        arguments.profile = endpoint_options(profile=arguments.profile, interfaces=()).get("profile")
        config = load(arguments.profile) if arguments.profile else None
    except ValueError as error:  # in the file or an MRC_ variable
        raise UsageError(str(error)) from None
    srv6 = config.profile.srv6 if config else None
    if arguments.deny_list:
        _check_deny_list(arguments, srv6)
    with Prober(arguments.rate, arguments.timeout) as prober, contextlib.ExitStack() as held:
        try:
            if config and srv6:
                flows, notes = _source_routed(arguments, config, srv6, prober, held)
            else:
                flows, notes = _hashed(arguments, config, prober, held), []
        except ValueError as error:  # a bad address or interface
            raise UsageError(str(error)) from None
        result = survey(prober, flows, arguments.count, arguments.threshold / 100)
    if arguments.deny_list:
        arguments.deny_list.write_text(_report.as_deny_list(result.faults), encoding="utf-8")
    print(_report.as_json(result, notes) if arguments.json else _report.as_text(result, notes, arguments.all))
    return FAILED if result.lossy else 0
