"""A whole examination, from the survey to the findings."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

from mrc import ConnectError, Connection, Endpoint, PlaneStats
from mrc._tools.control_channel import Control
from mrc._tools.dialling import Dialler
from mrc._tools.doctor import _findings
from mrc._tools.doctor._findings import FAULT, Finding
from mrc._tools.doctor._planes import Plane, examine
from mrc._tools.probe_service import End, Session, Survey, subnet_devices, take_survey

_DISCOVERY_SECONDS = 2.0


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


def _alone(endpoint: Endpoint) -> Diagnosis:
    survey = take_survey(endpoint)
    found = [*_findings.host_findings("", survey), *_findings.strict_filters(survey, subnet_devices(survey))]
    return Diagnosis(survey, [], _in_order(found))


def check_host(options: dict[str, Any]) -> Diagnosis:
    """`options` are those of an endpoint, which shows what mrc would use. It talks to nobody."""
    with Endpoint(**options) as endpoint:
        return _alone(endpoint)


def _is_in_use(plane: Plane, up: list[PlaneStats], dialled: str) -> bool:
    """mrc may have chosen other addresses of the same interfaces. That is no excuse for a fault here."""
    near, far = (
        {nic.address for nic in side.end.survey.nics if plane.should_work and nic.name == side.nic.name}
        | {side.nic.address}
        for side in (plane.client, plane.server)
    )
    far |= {plane.server.end.name} if dialled in far else set()  # as it looks through a translator
    return any(each.local in near for each in up) and any(each.remote in far for each in up)


def _mark_planes_in_use(planes: list[Plane], connection: Connection, dialled: str) -> None:
    """A firewall may treat mrc's port and the probes' differently, so the connection has a say too."""
    deadline = time.monotonic() + _DISCOVERY_SECONDS
    while True:
        up = [plane for plane in connection.stats().planes if plane.state == "up"]
        for plane in planes:
            plane.in_use = _is_in_use(plane, up, dialled)
        if all(plane.in_use for plane in planes if plane.should_work) or time.monotonic() > deadline:
            return
        time.sleep(0.05)


def _pair_findings(ends: tuple[End, End], planes: list[Plane], port: int) -> list[Finding]:
    paired = [{plane.client.nic.name for plane in planes}, {plane.server.nic.name for plane in planes}]
    apart = ends[0].survey.nics != ends[1].survey.nics  # The server may be on this very host.
    spare = [
        {nic.name: nic for nic in reversed(end.survey.nics) if nic.name not in names and apart}
        for end, names in zip(ends, paired, strict=True)
    ]
    found: list[Finding] = []
    for end, names, ours, theirs in zip(ends, paired, spare, reversed(spare), strict=True):
        # A routed plane loses its routes with its link. Its other end, left without a partner, gives it away.
        found += _findings.host_findings(end.name, end.survey, names | set(ours if theirs else ()))
        found += [_findings.unpaired(end.name, nic) for nic in ours.values() if nic.up and nic.carrier]
    return found + [finding for plane in planes for finding in _findings.plane_findings(plane, port)]


def check_pair(address: str, options: dict[str, Any], timeout: float | None) -> Diagnosis:
    """`options` are the endpoint's."""
    with contextlib.ExitStack() as cleanup:
        dialler = Dialler(options, cleanup)
        try:
            endpoint, connection = dialler.connect(address, timeout)
        except ConnectError as error:
            alone = _alone(dialler.endpoint)
            found = [*alone.findings, _findings.unreachable(address, str(error))]
            return Diagnosis(alone.survey, [], found, str(error))
        control = Control(connection)
        cleanup.callback(control.finish)
        session = Session(control, endpoint, cleanup)
        planes = examine(session)
        _mark_planes_in_use(planes, connection, session.far)
        session.finish()
        port = int(control.connection.peer.rpartition(":")[2])
    found = _pair_findings((session.client, session.server), planes, port)
    return Diagnosis(session.client.survey, planes, _in_order(found))
