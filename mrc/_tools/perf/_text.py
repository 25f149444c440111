"""Reports as lines for people."""

from mrc._tools.perf._messages import Plan
from mrc._tools.perf._report import Json, suffix
from mrc._util.text import printable, table
from mrc._util.units import format_duration, format_rate, format_size

_PERCENTILES = ("min", "p50", "p90", "p99", "p99_9", "max")


def heading(plan: Plan, peer: str, encrypted: bool) -> str:
    sealing = "encrypted" if encrypted else "not encrypted"
    protocol, size = "TCP" if plan.tcp else "mrc", format_size(plan.length)
    if plan.latency:
        return f"{protocol} round trips of {size} with {peer}, {sealing}"
    way = "with" if plan.forward and plan.reverse else "to" if plan.forward else "from"
    parts = [f"messages of {size}", f"{plan.depth} in flight"]
    parts += [f"{plan.parallel} streams"] * (plan.parallel > 1) + ["verified"] * plan.verify + [sealing]
    return f"{protocol} {way} {peer}: {', '.join(parts)}"


def _label(plan: Plan, reverse: bool) -> str:
    """Which way, if the test has two."""
    return ("reverse " if reverse else "forward ") * (plan.forward and plan.reverse)


def _row(label: str, interval: str, transfer: str, rate: str, resent: object, rest: str) -> str:
    return f"{label}{interval:>15} {transfer:>10} {rate:>11} {resent:>7}  {rest}".rstrip()


def _flow_row(label: str, flow: Json, rest: str) -> str:
    span = f"{flow['start']:.2f}-{flow['end']:.2f} s"
    size, rate = format_size(flow["bytes"]), format_rate(flow["bits_per_second"])
    return _row(label, span, size, rate, flow.get("retransmits", ""), rest)


def columns(plan: Plan) -> str:
    blank = " " * len(_label(plan, False))
    return _row(blank, "Interval", "Transfer", "Goodput", "Resent", "" if plan.tcp else "Planes (Mb/s)")


def _plane_name(plane: Json, planes: list[Json]) -> str:
    shared = sum(other["interface"] == plane["interface"] for other in planes) > 1
    return printable(plane["local"] if shared or not plane["interface"] else plane["interface"])


def interval_lines(plan: Plan, interval: Json) -> list[str]:
    lines = []
    for reverse in plan.directions:
        planes = [plane for plane in interval["planes"] if plane["reverse"] == reverse]
        rates = "  ".join(
            f"{_plane_name(plane, planes)} {plane['bits_per_second'] / 1e6:3.0f}"
            + (f" ({plane['state']})" if plane["state"] != "up" else "")
            for plane in planes
        )
        lines.append(_flow_row(_label(plan, reverse), interval["sum" + suffix(plan, reverse)], rates))
    return lines


def _resent(figures: Json) -> str:
    if not figures.get("packets"):
        return ""
    return f"{figures['retransmits']} ({100 * figures['retransmits'] / figures['packets']:.2f}%)"


def _plane_table(plan: Plan, planes: list[Json]) -> list[str]:
    rows = [("Plane", "Local", "Remote", "State", "Payload", "Transfer", "Goodput", "RTT", "Resent")]
    rows += [
        (
            _label(plan, plane["reverse"]) + plane["interface"],
            plane["local"],
            plane["remote"],
            plane["state"],
            str(plane["payload"] or "-"),
            format_size(plane["bytes"]),
            format_rate(plane["bits_per_second"]),
            format_duration(plane["rtt"]) if plane["rtt"] else "-",
            _resent(plane),
        )
        for plane in planes
    ]
    return table(rows)


def _latency_lines(end: Json) -> list[str]:
    if "latency" not in end:
        return [f"echoed {end['sum_received']['messages']} messages"]
    latency = end["latency"]
    names = ("Round trips", *(name.replace("_", ".") for name in _PERCENTILES), "Resent")
    figures = [format_duration(latency[name]) for name in _PERCENTILES]
    return table([names, (str(latency["round_trips"]), *figures, str(end["sum_sent"]["retransmits"]))])


def summary_lines(plan: Plan, document: Json) -> list[str]:
    end = document["end"]
    if not end:
        return []
    if plan.latency:
        return _latency_lines(end)
    lines, sent, received = [], [], []
    for reverse in plan.directions:
        label = _label(plan, reverse)
        for index, stream in enumerate(end["streams"] if plan.parallel > 1 else []):
            if plan.streams[index] == reverse:
                lines.append(_flow_row(label, stream["sender"], f"stream {index}"))
        sent.append(end["sum_sent" + suffix(plan, reverse)])
        received.append(end["sum_received" + suffix(plan, reverse)])
        lines += [_flow_row(label, sent[-1], "sender"), _flow_row(label, received[-1], "receiver")]
    if document["planes"]:
        lines += ["", *_plane_table(plan, document["planes"])]
    pause = max(flow["longest_pause"] for flow in sent)
    lines += ["", f"Longest pause between completions: {format_duration(pause)}"]
    if cpu := end["cpu_seconds_per_gb"]:
        places = {"host": "here", "remote": "at the peer"}
        lines.append("CPU seconds per GB: " + ", ".join(f"{cpu[name]:.2f} {places[name]}" for name in cpu))
    if plan.verify and "error" not in document:
        checked, placed = (sum(flow[key] for flow in received) for key in ("verified_bytes", "bytes"))
        which = "bytes" if checked == placed else "bytes of whole messages"
        lines.append(f"Verified: all {checked} {which} are right")
    return lines
