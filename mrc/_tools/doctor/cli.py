"""`mrc doctor`: checks this host, or this host and the planes to another."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from mrc._tools.command import FAILED, UsageError
from mrc._tools.dialling import add_dialling, chosen_address, tool_options
from mrc._tools.doctor._diagnosis import Diagnosis, check_host, check_pair
from mrc._tools.doctor._finding import FAULT
from mrc._tools.doctor._planes import Plane
from mrc._tools.doctor._quality import limit
from mrc._tools.probe_service import Nic
from mrc._util.text import table
from mrc._util.units import format_rate

_SCHEMA_VERSION = 1
_NIC_KEYS = (
    "name",
    "address",
    "prefix",
    "mtu",
    "up",
    "carrier",
    "rp_filter",
    "arp_ignore",
    "arp_announce",
    "arp_filter",
    "offloads_off",
    "speed",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "host", nargs="?", metavar="HOST", help="probe the planes to a host that runs mrc-perf -s"
    )
    add_dialling(parser)


def _both(first: bool | None, second: bool | None) -> bool | None:
    return None if first is None else first and second


def _worst(pick: Callable[[list[float]], float], *figures: float | None) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return pick(known) if known else None


def _nic_json(nic: Nic) -> dict[str, Any]:
    return {key: getattr(nic, key) for key in _NIC_KEYS}


def _plane_json(plane: Plane) -> dict[str, Any]:
    out, back = plane.directions
    return {
        "interface": plane.client.nic.name,
        "local": plane.client.nic.address,
        "remote_interface": plane.server.nic.name,
        "remote": plane.server.nic.address,
        "outbound": out.delivery.passed,
        "inbound": back.delivery.passed,
        "in_use": plane.in_use,
        "mtu": plane.client.nic.mtu,
        "remote_mtu": plane.server.nic.mtu,
        "carries": plane.carries,
        "ecn": _both(out.ecn_survives, back.ecn_survives),
        "dscp": _both(out.dscp_survives, back.dscp_survives),
        "translated": out.translated or back.translated,
        "loss": _worst(max, out.loss, back.loss),
        "limit": _worst(min, limit(out), limit(back)),
    }


def _cell(value: object) -> str:
    return "-" if value is None else "yes" if value is True else "NO" if value is False else str(value)


def _overview(diagnosis: Diagnosis) -> list[str]:
    columns = {
        "Plane": "interface",
        "Local": "local",
        "Remote": "remote",
        "Out": "outbound",
        "In": "inbound",
        "MTU": "mtu",
        "Carries": "carries",
        "ECN": "ecn",
        "DSCP": "dscp",
        "Loss": "loss",
        "Limit": "limit",
    }
    rows = [_plane_json(plane) for plane in diagnosis.planes]
    for row in rows:
        row["loss"] = None if row["loss"] is None else f"{row['loss']:.1%}"
        row["limit"] = row["limit"] and format_rate(row["limit"])
    if not rows:
        columns = {"Interface": "name", "Address": "address", "MTU": "mtu", "Up": "up", "Carrier": "carrier"}
        rows = [_nic_json(nic) for nic in diagnosis.survey.nics]
    return table([tuple(columns), *(tuple(_cell(row[key]) for key in columns.values()) for row in rows)])


def _json(diagnosis: Diagnosis) -> dict[str, Any]:
    document = {
        "schema_version": _SCHEMA_VERSION,
        "interfaces": [_nic_json(nic) for nic in diagnosis.survey.nics],
        "receive_buffer": diagnosis.survey.receive_buffer,
        "send_buffer": diagnosis.survey.send_buffer,
        "planes": [_plane_json(plane) for plane in diagnosis.planes],
        "findings": [vars(finding) for finding in diagnosis.findings],
    }
    return document | {"error": diagnosis.error} if diagnosis.error else document


def run(arguments: argparse.Namespace) -> int:
    try:
        options = tool_options(arguments, interfaces=arguments.interfaces)
        if arguments.host is None:
            diagnosis = check_host(options)
        else:
            diagnosis = check_pair(chosen_address(arguments.host, arguments), options, arguments.timeout)
    except ValueError as error:
        raise UsageError(str(error)) from None
    faults = sum(finding.level == FAULT for finding in diagnosis.findings)
    if arguments.json:
        print(json.dumps(_json(diagnosis), indent=2))
    else:
        advice = len(diagnosis.findings) - faults
        verdict = f"{faults or 'No'} fault{'s' * (faults != 1)}"
        verdict += f", {advice} piece{'s' * (advice != 1)} of advice." if advice else "."
        if arguments.host is None:
            verdict += " To probe the planes, run mrc-perf -s on another host and mrc doctor HOST here."
        print(*_overview(diagnosis), "", *diagnosis.findings, verdict, sep="\n")
    return FAILED if faults else 0
