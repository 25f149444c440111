"""A whole examination, from the survey to the findings."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mrc import ConnectError, Connection, Endpoint, PlaneStats
from mrc._profile import load_profile
from mrc._tools.control_channel import Control
from mrc._tools.dialling import Dialler, named_interfaces
from mrc._tools.doctor import _dead, _hosts, _quality
from mrc._tools.doctor._finding import ADVICE, FAULT, Finding, at
from mrc._tools.doctor._planes import Examination, Plane, examine
from mrc._tools.probe_service import End, Session, Survey, subnet_devices, take_survey

_DISCOVERY_SECONDS = 2.0
_STALE_NEIGHBOUR_SECONDS = 6.0  # Linux sends by a stale entry for 5 s before it asks the neighbour again.


@dataclass(frozen=True)
class Diagnosis:
    """`error` says why there was no connection."""

    survey: Survey
    planes: list[Plane]
    findings: list[Finding]
    error: str = ""


def _in_order(found: list[Finding]) -> list[Finding]:
    """Faults come last, where they are seen. An interface with two addresses is mentioned once."""
    return sorted(dict.fromkeys(found), key=lambda finding: finding.level == FAULT)


def _named(options: dict[str, Any]) -> set[str]:
    if "profile" in options and "interfaces" not in options:
        return set(load_profile(options["profile"]).interfaces)
    return named_interfaces(options)


def _alone(endpoint: Endpoint, named: set[str]) -> Diagnosis:
    survey = take_survey(endpoint)
    found = [*_hosts.host_findings("", survey), *_hosts.strict_filters(survey, subnet_devices(survey))]
    return Diagnosis(survey, [], _in_order([*found, *_hosts.absent_interfaces(survey, named)]))


def check_host(options: dict[str, Any]) -> Diagnosis:
    """`options` are those of an endpoint, which shows what mrc would use. It talks to nobody."""
    with Endpoint(**options) as endpoint:
        return _alone(endpoint, _named(options))


def _is_in_use(plane: Plane, up: list[PlaneStats]) -> bool:
    """mrc may have paired the interfaces otherwise, or chosen other addresses of theirs."""
    near, server = plane.client.nic, plane.server
    far = {nic.address for nic in server.end.survey.nics if nic.device == server.nic.device}
    if near.ip.is_loopback:
        far = {server.nic.address}
    far |= {server.end.name} if server.end.address in far else set()  # as it looks through a translator
    ours = [each for each in up if each.local == near.address or each.interface == near.raw_name != "lo"]
    if not plane.result.passed:
        return any(each.remote in far and each.interface == near.raw_name for each in ours)
    if not plane.adjacent:  # A router may lead to any of the server's addresses in that subnet.
        far |= {nic.address for nic in server.end.survey.nics if nic.ip.network == server.nic.ip.network}
    return bool(ours) and any(each.remote in far for each in up)


def _is_neglected(plane: Plane) -> bool:
    """Within a host there is nothing to gain from a second plane."""
    return plane.result.passed and not plane.in_use and not plane.client.nic.ip.is_loopback


def _mark_planes_in_use(planes: list[Plane], connection: Connection) -> None:
    """A plane may be silent for a moment after the trains, or still to be found."""
    deadline = time.monotonic() + _DISCOVERY_SECONDS
    while True:
        up = [plane for plane in connection.stats().planes if plane.state == "up"]
        for plane in planes:
            plane.in_use = _is_in_use(plane, up)
        if not any(map(_is_neglected, planes)) or time.monotonic() > deadline:
            return
        time.sleep(0.05)


def _plane_findings(plane: Plane, found: Examination, named: set[str]) -> Iterator[Finding]:
    if not all(side.nic.up and side.nic.carrier for side in (plane.client, plane.server)):
        return  # `host_findings` has said so.
    strays = any(way.strays_to for way in plane.directions)
    if (strays or not plane.result.passed) and (miscabled := _dead.miscabled(plane, found)):
        yield miscabled
    elif plane.in_use and not plane.result.passed and (plane.client.nic.in_vrf or plane.server.nic.in_vrf):
        cause = "mrc works, but probes do not enter a VRF, so nothing else is checked; use `ip vrf exec`"
        yield at(plane.client, ADVICE, "probes", cause, inspect="ip vrf show")
    elif not plane.result.passed:
        yield from _dead.dead(plane, found, named)
    else:
        yield from _quality.sizes(plane, found.planes)
        for way in plane.directions:
            yield from _quality.in_transit(way)
        yield from (loaded := _quality.under_load(plane, found.planes))
        if _is_neglected(plane) and not (strays or loaded):
            cause = f"probes pass to and from {plane.server.nic.address}, but mrc has made no plane of that"
            yield at(plane.client, ADVICE, "unused", cause, inspect=f"mrc map {plane.server.end.name}")


def _pair_findings(ends: tuple[End, End], found: Examination, named: set[str]) -> list[Finding]:
    paired = [
        {plane.client.nic.device for plane in found.planes},
        {plane.server.nic.device for plane in found.planes},
    ]
    # The server may be on this very host.
    apart = ends[0].address != ends[1].address or any(
        way.translated for p in found.planes for way in p.directions
    )
    spare = [
        [nic for nic in end.survey.nics if nic.device not in devices and apart]
        for end, devices in zip(ends, paired, strict=True)
    ]
    findings: list[Finding] = []
    for end, devices, ours, theirs in zip(ends, paired, spare, reversed(spare), strict=True):
        # A routed plane loses its routes with its link. Its other end, left without a partner, gives it away.
        widowed = any(not nic.is_link_local for nic in theirs)
        needed = {
            nic.device
            for nic in ours
            if (widowed and not nic.is_link_local) or (not end.name and nic.raw_name in named)
        }
        findings += _hosts.host_findings(end.name, end.survey, devices | needed)
    working = [[nic for nic in nics if nic.up and nic.carrier] for nics in spare]
    findings += _dead.without_partners(ends, working, found, named)
    if not any(nic.ip.is_loopback for nic in ends[0].survey.nics):
        findings += _hosts.absent_interfaces(ends[0].survey, named)
    return findings + [finding for plane in found.planes for finding in _plane_findings(plane, found, named)]


def check_pair(address: str, options: dict[str, Any], timeout: float | None) -> Diagnosis:
    """`options` are the endpoint's."""
    with contextlib.ExitStack() as cleanup:
        dialler, named = Dialler(options, cleanup), _named(options)
        try:
            endpoint, connection = dialler.connect(address, timeout)
        except ConnectError as error:
            alone = _alone(dialler.endpoint, named)
            cause = _hosts.unreachable(alone.survey, address, str(error), options.get("encrypt", True))
            return Diagnosis(alone.survey, [], [*alone.findings, cause], str(error))
        control = Control(connection)
        cleanup.callback(control.finish)
        session = Session(control, endpoint, cleanup)
        routers_asked_by = time.monotonic() + _STALE_NEIGHBOUR_SECONDS
        found = examine(session)
        _mark_planes_in_use(found.planes, connection)
        if _dead.unjoined_by_default(found):  # It is no fault if both routers answer.
            time.sleep(max(routers_asked_by - time.monotonic(), 0))
        session.finish()
    findings = _pair_findings((session.client, session.server), found, named)
    findings += _hosts.passed_over(address, session.server)
    return Diagnosis(session.client.survey, found.planes, _in_order(findings))
