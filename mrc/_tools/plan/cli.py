"""`mrc plan`: size a multi-plane Clos network."""

import argparse
import json
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from mrc._tools.command import UsageError, flag_type
from mrc._tools.plan._clos import Clos, design, radix_of
from mrc._util.units import parse_rate

_SCHEMA_VERSION = 1
_LEAST_IN_BITS = 10**9


def _number(text: str) -> Fraction:
    """Exact, so that 51.2 Tb/s makes 512 ports of 100 Gb/s and never 511."""
    try:
        if 0 < float(text) < math.inf:
            return Fraction(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _rate_in(unit: int) -> Callable[[str], Fraction]:
    """A bare number is in the flag's own unit, unless it can only be bits per second."""

    def parse(text: str) -> Fraction:
        if text.strip()[-1:].isalpha() and text[:1].isdigit():
            return _number(str(flag_type(parse_rate)(text))) / unit
        number = _number(text)
        return number / unit if number >= _LEAST_IN_BITS else number

    return parse


def _count(text: str) -> int:
    number = _number(text.replace(",", "_"))
    if number.denominator != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(number)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nics", type=_count, required=True, metavar="N", help="NICs to connect")
    for flag, kind, default, metavar, meaning in (
        ("--nic-gbps", _rate_in(10**9), "800", "RATE", "one NIC's rate over all planes, in Gb/s"),
        ("--switch-tbps", _rate_in(10**12), "51.2", "RATE", "one switch's capacity, in Tb/s"),
        ("--planes", _count, "8", "N", "planes that each NIC is split over"),
        ("--oversubscription", _number, "1", "RATIO", "the most NIC ports per uplink on a leaf"),
    ):
        parser.add_argument(flag, type=kind, default=default, metavar=metavar, help=f"{meaning} ({default})")
    parser.add_argument("-J", "--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    radix = radix_of(arguments.switch_tbps * 1000, arguments.nic_gbps, arguments.planes)
    try:
        network = design(arguments.nics, radix, arguments.planes, arguments.oversubscription)
    except ValueError as error:
        port_gbps = float(arguments.nic_gbps / arguments.planes)
        ports = f"{float(arguments.switch_tbps):g} Tb/s in ports of {port_gbps:g} Gb/s"
        raise UsageError(f"{error} (a switch is {ports})") from None
    report = _report(network, arguments.nic_gbps, arguments.switch_tbps)
    print(json.dumps(report, indent=2) if arguments.json else _text(report))
    return 0


def _report(network: Clos, nic_gbps: Fraction, switch_tbps: Fraction) -> dict[str, Any]:
    return {
        "schema_version": _SCHEMA_VERSION,
        "nics": network.nics,
        "nic_gbps": float(nic_gbps),
        "switch_tbps": float(switch_tbps),
        "planes": network.planes,
        "port_gbps": float(nic_gbps / network.planes),
        "radix": network.radix,
        "oversubscription": float(network.oversubscription),
        "tiers": len(network.tiers),
        "max_nics": network.max_nics,
        "switches": network.switches,
        "switches_by_tier": [tier.switches * network.planes for tier in network.tiers],
        "links": network.nic_links + network.fabric_links,
        "nic_links": network.nic_links,
        "fabric_links": network.fabric_links,
        "hops": network.hops,
        "paths": network.paths,
        "failures": [
            {
                "part": failure.part,
                "nics_affected": failure.nics_affected,
                "plane_bandwidth_left": float(1 - failure.plane_loss),
                "bandwidth_left": float(1 - failure.loss),
            }
            for failure in network.failures()
        ],
    }


def _percent(share: float) -> str:
    """With enough digits that a small loss never rounds to 100%."""
    decimals = max(1, math.ceil(-math.log10(1 - share)) - 1) if share < 1 else 1
    return f"{share:.{decimals}%}"


def _text(report: dict[str, Any]) -> str:
    by_tier = ", ".join(f"{count:,} T{level}" for level, count in enumerate(report["switches_by_tier"]))
    rows = {
        "NICs": f"{report['nics']:,} of {report['nic_gbps']:g} Gb/s",
        "Planes": f"{report['planes']:,} of {report['port_gbps']:g} Gb/s",
        "Radix": f"{report['radix']:,} ports on a {report['switch_tbps']:g} Tb/s switch",
        "Tiers": f"{report['tiers']}, with room for {report['max_nics']:,} NICs",
        "Oversubscription": f"{report['oversubscription']:.3g}:1",
        "Switches": f"{report['switches']:,} ({by_tier})",
        "Links": "{links:,} ({nic_links:,} to NICs, {fabric_links:,} between switches)".format_map(report),
        "Switch hops": f"at most {report['hops']}",
        "Paths": f"{report['paths']:,} from each NIC to the top tier",
    }
    columns = "{:<18}{:>13}{:>21}{:>16}"
    return "\n".join(
        [
            *(f"{name:<18}{value}" for name, value in rows.items()),
            "",
            columns.format("One failed", "NICs affected", "Left on that plane", "Left in all"),
            *(
                columns.format(
                    failure["part"],
                    f"{failure['nics_affected']:,}",
                    _percent(failure["plane_bandwidth_left"]),
                    _percent(failure["bandwidth_left"]),
                )
                for failure in report["failures"]
            ),
        ]
    )
