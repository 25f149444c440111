"""Results as JSON records, and those records as text."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mrc._tools.sim._figures import Outcome
from mrc._tools.sim._network import Network
from mrc._tools.sim._paper import Experiment, Row
from mrc._tools.sim._run import Floats, Result
from mrc._util.units import format_duration, format_rate, format_size

Record = dict[str, Any]

_PACKET_FATES = {
    "marked": "marked",
    "trimmed": "trimmed",
    "queue_drops": "dropped by full queues",
    "socket_drops": "dropped by full sockets",
    "lost": "lost",
    "black_holed": "lost in outages",
    "oversized": "too long",
    "corrupted": "corrupted",
    "reordered": "reordered",
    "duplicated": "duplicated",
}


def _packets(result: Result) -> Record:
    data = {
        "data_sent": sum(flow.packets_sent for flow in result.flows),
        "data_resent": sum(flow.packets_resent for flow in result.flows),
        "needless_losses": sum(flow.spurious_losses for flow in result.flows),
    }
    return data | {name: result.counters[name] for name in _PACKET_FATES}


def _packets_text(packets: Record) -> str:
    fates = "".join(f", {packets[name]:,} {words}" for name, words in _PACKET_FATES.items() if packets[name])
    return f"{packets['data_sent']:,} of data, {packets['data_resent']:,} resent{fates}"


def run_record(network: Network, result: Result, times: Floats, ideal: float) -> Record:
    """`times` are those of the flows that finished."""
    quantiles = {"p50": 0.5, "p99": 0.99, "max": 1} if len(times) else {}
    completion = {
        name: float(np.quantile(times, share, method="higher")) for name, share in quantiles.items()
    }
    shown = ("hosts", "planes", "rate", "link_delay", "leaves", "routing", "paths", "mtu", "queue", "trim")
    return {
        "network": {name: getattr(network, name) for name in shown}
        | {"spines": network.spines if network.leaves > 1 else 0, "ecn": bool(network.ecn)},
        "flows": len(result.flows),
        "finished_flows": len(times),
        "ideal_seconds": ideal,
        "completion_seconds": completion,
        "slowdown": {name: seconds / ideal for name, seconds in completion.items()},
        "packets": _packets(result),
        "trace": f"{result.counters['trace']:016x}",
    }


def run_text(record: Record) -> str:
    network = record["network"]
    tiers = "{leaves} leaves and {spines} spines".format_map(network) if network["spines"] else "one switch"
    switches = [f"{network['routing']} routing", f"queues of {format_size(network['queue'])}"]
    switches += ["ECN"] * network["ecn"] + ["trimming" if network["trim"] else "tail drop"]
    rows = {
        "Simulated": f"{record['pattern']} of {format_size(record['size'])}, seed {record['seed']}",
        "Network": f"{network['hosts']:,} hosts, {network['planes']} x {format_rate(network['rate'])}, "
        f"{tiers} per plane",
        "Switches": ", ".join(switches),
        "Flows": f"{record['finished_flows']:,} of {record['flows']:,} finished",
        "Ideal": format_duration(record["ideal_seconds"], 4),
        **{
            name: f"{format_duration(seconds, 4):<10}{record['slowdown'][name]:.2f}x ideal"
            for name, seconds in record["completion_seconds"].items()
        },
        "Packets": _packets_text(record["packets"]),
    }
    return "\n".join(f"{name:<11}{value}" for name, value in rows.items())


def scenario_record(name: str, outcome: Outcome) -> Record:
    figures = [
        asdict(figure) | {"value": float(figure.value), "met": bool(figure.met)} for figure in outcome.figures
    ]
    flows = [asdict(flow) for flow in outcome.result.flows]
    return {"name": name, "figures": figures, "packets": _packets(outcome.result), "flows": flows}


def _amount(value: float, unit: str) -> str:
    if unit == "seconds":
        return format_duration(value, 4)
    return f"{value:.1%}" if unit == "share" else f"{value:,.0f}" if value % 1 == 0 else f"{value:.3f}"


def scenario_text(record: Record, verbose: bool) -> str:
    lines = [f"{record['name']} (simulated)"]
    for figure in record["figures"]:
        bounds = [key for key in ("at_least", "at_most") if figure[key] is not None]
        target = ", ".join(
            f"{key.replace('_', ' ')} {_amount(figure[key], figure['unit'])}" for key in bounds
        )
        value, verdict = _amount(figure["value"], figure["unit"]), "" if figure["met"] else "  MISSED"
        lines.append(f"  {figure['label']:<35}{value:>10}  {target}{verdict}".rstrip())
    if verbose:
        lines.append(f"  packets: {_packets_text(record['packets'])}")
        for number, flow in enumerate(record["flows"]):
            lines.append(
                f"  flow {number}: {flow['retired_paths']} paths retired, "
                f"{flow['spurious_losses']} needless losses"
            )
            planes = zip(flow["plane_bytes"], flow["plane_windows"], flow["plane_rtts"], strict=True)
            lines += (
                f"    plane {plane}: {format_size(moved)}, "
                f"window {format_size(window)}, RTT {format_duration(rtt, 4)}"
                for plane, (moved, window, rtt) in enumerate(planes)
            )
    return "\n".join(lines)


def experiment_record(name: str, experiment: Experiment, rows: Sequence[Row]) -> Record:
    return {
        "name": name,
        "title": experiment.title,
        "rows": [asdict(row) for row in rows],
        "differences": experiment.differences,
    }


def experiment_text(record: Record) -> str:
    columns = "  {:<31}{:>19}  {}"
    lines = [
        record["title"],
        columns.format("", "Simulated, of ideal", "Published, on hardware"),
        *(columns.format(row["case"], f"{row['simulated']:.1%}", row["published"]) for row in record["rows"]),
        *textwrap.wrap(record["differences"], 80, initial_indent="  ", subsequent_indent="  "),
    ]
    return "\n".join(line.rstrip() for line in lines)
