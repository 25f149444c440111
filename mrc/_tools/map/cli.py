"""`mrc map`: probe every path to some peers, and with source routes name the bad link."""

import argparse
import contextlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

import mrc
from mrc._profile import Config, Srv6, load, profile_of
from mrc._tools.command import FAILED, UsageError, between
from mrc._tools.dialling import Dialler, Reached, add_encryption, tool_options, with_port
from mrc._tools.internals import default_port, endpoint_options
from mrc._tools.map import _flows, _hosts, _report
from mrc._tools.map._prober import Flow, Prober
from mrc._tools.map._survey import survey
from mrc._util.units import parse_duration

_CONNECT_SECONDS = 3.0
_MOST_CAUSES = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("hosts", nargs="*", metavar="HOST", help="such as a,b or n[01-16]; with SRv6, by default every peer")
    add("--hostfile", type=Path, metavar="FILE", help="more hosts, one on each line, as for mpirun")
    add("-p", "--port", type=between(int, 1, 65535), help="the peers' port (default MRC_PORT, or 4971)")
    add("-f", "--profile", metavar="FILE", help="probe the EVs of this controller file (default MRC_PROFILE)")
    add("-o", "--deny-list", type=Path, metavar="FILE", help="write the faults for 'mrc ctl apply --deny'")
    add("--interfaces", metavar="LIST", help="the planes, if no file names them (default: found by probing)")
    for flags, kind, default, summary in (
        (["--paths"], between(int, 1, 256), 32, "source ports per plane, if no file lists EVs"),
        (["-n", "--count"], between(int, 1, 10000), 400, "probes per path, at first"),
        (["--rate"], between(int, 1, 20000), 4000, "probes per second"),
        (
            ["--threshold"],
            between(lambda text: float(text.removesuffix("%")), 0, 99),
            1,
            "the loss, in percent, above which a path is lossy",
        ),
        (["--timeout"], between(parse_duration, 0.01, 60), 1, "seconds to wait for an answer"),
    ):
        add(*flags, type=kind, default=default, metavar="N", help=f"{summary} (default {default})")
    add("--all", action="store_true", help="list every path, not only the lossy ones")
    add_encryption(parser)
    add("-J", "--json", action="store_true", help="print JSON")


def _check_deny_list(arguments: argparse.Namespace, srv6: Srv6 | None) -> None:
    target: Path = arguments.deny_list
    if srv6 is None:
        raise UsageError('--deny-list needs source routes: a --profile whose format is "srv6"')
    if target.exists() and target.samefile(arguments.profile):
        raise UsageError(f"--deny-list would overwrite {arguments.profile}; give it a file of its own")
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise UsageError(f"--deny-list: cannot write {target}")


@dataclass
class _Plan:
    flows: list[Flow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)  # why, by peer
    missing: list[str] = field(default_factory=list)  # planes that cannot be probed, in words


def _connect(
    arguments: argparse.Namespace, dialler: Dialler, hosts: dict[str, str], plan: _Plan
) -> dict[str, Reached]:
    """`hosts` has each peer's address."""
    addresses = {
        peer: host if "#" in host else with_port(host, arguments.port) for peer, host in hosts.items()
    }
    outcomes = dialler.connect_all(list(addresses.values()), max(_CONNECT_SECONDS, arguments.timeout))
    by_peer = {peer: outcomes[address] for peer, address in addresses.items()}
    plan.unreachable = {peer: str(each) for peer, each in by_peer.items() if not isinstance(each, Reached)}
    return {peer: each for peer, each in by_peer.items() if isinstance(each, Reached)}


def _source_routed(
    arguments: argparse.Namespace, config: Config, srv6: Srv6, prober: Prober, held: contextlib.ExitStack
) -> _Plan:
    if arguments.interfaces:
        raise UsageError(f"--interfaces cannot narrow the SRv6 planes of {config.file}")
    targets = _flows.srv6_targets(config, srv6, arguments.hosts)
    routes, plan = _flows.SourceRoutes(config, srv6), _Plan()
    plan.missing = [f"{name}: this host has no such interface" for name in routes.absent]
    options = tool_options(
        arguments, interfaces=[p.interface for p in config.planes if p.interface not in routes.absent]
    )
    # A closed peer answers only those who have a connection to it.
    if not options["public"]:
        dialler = Dialler(options | {"profile": config.file}, held)
        reached = _connect(arguments, dialler, {p.node: str(each[0]) for p, each in targets.items()}, plan)
        _flows.pairs_of({node: each.connection for node, each in reached.items()})
    plan.flows = _flows.claiming(
        profile_of(config), prober, lambda table: routes.flows(prober, table or (), targets, arguments.port)
    )
    plan.notes += [
        f"not probed: every path to {node} on {plane} is denied" for plane, node in sorted(routes.barred)
    ]
    return plan


def _hashed(
    arguments: argparse.Namespace, config: Config | None, prober: Prober, held: contextlib.ExitStack
) -> _Plan:
    if not arguments.hosts:
        raise UsageError("give a HOST that runs 'mrc-perf -s', or a --profile with SRv6 peers")
    profile, plan = profile_of(config) if config else None, _Plan()
    absent = profile.on_this_host().absent() if profile and not arguments.interfaces else []
    plan.missing = [f"{name}: this host has no such interface" for name in absent]
    present = [name for name in profile.interfaces if name not in absent] if profile else []
    interfaces = arguments.interfaces or present or None
    # A connection finds the planes as an application's would, and lets a closed peer answer. It does without
    # the profile, whose ports the probes need.
    options = tool_options(arguments, interfaces=interfaces)
    options.pop("profile", None)
    dialler = Dialler(options, held)
    reached = _connect(arguments, dialler, {host: host for host in arguments.hosts}, plan)
    if not reached:
        raise mrc.Error("; ".join(itertools.islice(plan.unreachable.values(), _MOST_CAUSES)))
    pairs, missing = _flows.pairs_of({peer: each.connection for peer, each in reached.items()})
    plan.missing += [
        f"{name}: it leads to no address of {peer}; mrc doctor can tell why" for peer, name in missing
    ]
    guarded = {peer: each.endpoint for peer, each in reached.items() if each.endpoint is not dialler.endpoint}
    if guarded and not (profile and profile.tables):
        pairs = [p._replace(source_port=guarded[p.peer].port) if p.peer in guarded else p for p in pairs]
        for endpoint in set(guarded.values()):
            plan.notes.append(
                f"a stateless firewall lets answers in only at port {endpoint.port}, so each plane has one "
                "path; to probe more, admit the ports of a --profile"
            )
            endpoint.close()
    plan.flows = _flows.claiming(
        profile, prober, lambda table: _flows.hashed(prober, pairs, table, arguments.paths)
    )
    if not plan.flows:
        raise mrc.Error(f"{arguments.profile} has no EV on the planes that reach {next(iter(reached))}")
    return plan


def _listed_hosts(arguments: argparse.Namespace) -> list[str]:
    hosts = [host for text in arguments.hosts for host in _hosts.expand(text)]
    return list(
        dict.fromkeys(hosts + (_hosts.read_hostfile(arguments.hostfile) if arguments.hostfile else []))
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        arguments.port = arguments.port or default_port()
        arguments.hosts = _listed_hosts(arguments)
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
                plan = _source_routed(arguments, config, srv6, prober, held)
            else:
                plan = _hashed(arguments, config, prober, held)
        except ValueError as error:  # a bad address or interface
            raise UsageError(str(error)) from None
        result = survey(prober, plan.flows, arguments.count, arguments.threshold / 100)
    if arguments.deny_list:
        arguments.deny_list.write_text(_report.as_deny_list(result.faults), encoding="utf-8")
    notes = plan.notes + [f"missing plane {words}" for words in plan.missing]
    if arguments.json:
        print(_report.as_json(result, notes, plan.unreachable))
    else:
        print(_report.as_text(result, notes, plan.unreachable, arguments.all))
    return FAILED if result.lossy or plan.unreachable or plan.missing else 0
