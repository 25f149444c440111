"""A survey as text, as JSON, and as a deny list."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mrc._profile import VERSION
from mrc._tools.map._locate import Fault, Part
from mrc._tools.map._prober import Flow
from mrc._tools.map._survey import Survey
from mrc._util.text import printable
from mrc._util.units import format_duration

_REPORT_VERSION = 1
_MOST_ROWS = 20
_NOT_SERVING = "is 'mrc-perf -s' running there? For a closed endpoint, set MRC_SECRET or MRC_PUBLIC=0 here"


def _kind(part: Part) -> str:
    return "link" if len(part) == 2 else "switch"


def _name(part: Part) -> str:
    return f"{_kind(part)} {' - '.join(part)}"


def _path_record(flow: Flow, lossy: bool) -> dict[str, Any]:
    return {
        "peer": flow.peer,
        "interface": flow.interface,
        "local": str(flow.local),
        "remote": str(flow.target.address),
        "source_port": flow.source.port,
        "flow_label": flow.flow_label,
        "ev": flow.ev,
        "nodes": flow.path.nodes if flow.path else None,
        "sent": flow.sent,
        "lost": flow.lost,
        "lossy": lossy,
        "rtt_median": statistics.median(flow.rtts) if flow.rtts else None,
        "rtt_max": max(flow.rtts, default=None),
        "translated": flow.translated,
        "send_error": flow.send_error,
    }


def as_json(survey: Survey, notes: Sequence[str], unreachable: Mapping[str, str]) -> str:
    lossy = set(survey.lossy)
    faults = [
        {
            "kind": _kind(fault.part),
            "nodes": fault.part,
            "loss": fault.loss,
            "alternatives": fault.alternatives,
            "denied": fault.is_certain,
        }
        for fault in survey.faults
    ]
    paths = [_path_record(flow, flow in lossy) for flow in survey.flows]
    fields = {
        "paths": paths,
        "faults": faults,
        "silent_peers": list(dict.fromkeys([*survey.silent_peers, *unreachable])),
        "notes": [*notes, *(f"{peer}: {cause}" for peer, cause in unreachable.items())],
    }
    return json.dumps({"schema_version": _REPORT_VERSION, **fields})


def _figures(flows: Sequence[Flow]) -> list[str]:
    sent, rtts = sum(f.sent for f in flows), sorted(rtt for f in flows for rtt in f.rtts)
    times = [format_duration(rtts[place]) if rtts else "-" for place in (len(rtts) // 2, -1)]
    return [str(sent), f"{1 - len(rtts) / sent:.1%}", *times]


def _table(first_headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    lines = [[*first_headings, "probes", "loss", "median RTT", "max RTT"], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        yield "  ".join(cell.ljust(width) if n < 2 else cell.rjust(width) for n, (cell, width) in cells)
    yield ""


def _describe(flow: Flow) -> str:
    ev = "" if flow.ev is None else f"EV {flow.ev}: "
    way = " > ".join(flow.path.nodes) if flow.path else f"port {flow.source.port} to {flow.peer}"
    return ev + way + (f" (cannot send: {flow.send_error})" if flow.send_error else "")


def _verdict(fault: Fault) -> str:
    others = " or ".join(map(_name, fault.alternatives))
    doubt = f" (or {others}: from this host they look alike)" if others else ""
    return f"fault: {_name(fault.part)} loses {fault.loss:.1%}{doubt}"


def _destination(flow: Flow) -> str:
    return f"{flow.peer} at {flow.target.address}" if flow.peer else "switches and back"


def _is_dead(flows: Sequence[Flow], survey: Survey) -> bool:
    """Of one plane to a peer that answers on others. Source routes are judged link by link instead."""
    return not any(flow.rtts or flow.path for flow in flows) and flows[0].peer not in survey.silent_peers


def as_text(survey: Survey, notes: Sequence[str], unreachable: Mapping[str, str], every_path: bool) -> str:
    groups: dict[tuple[str, str], list[Flow]] = {}
    for flow in survey.flows:
        groups.setdefault((flow.interface, _destination(flow)), []).append(flow)
    rows = [[*key, str(len(flows)), *_figures(flows)] for key, flows in sorted(groups.items())]
    lines = [*_table(["plane", "to", "paths"], rows)]
    lossy = [flow for flow in survey.lossy if flow.peer not in survey.silent_peers]
    # The paths of a dead plane would crowd out all others, and tell nothing.
    dead = {key: flows for key, flows in sorted(groups.items()) if _is_dead(flows, survey)}
    lossy = [flow for flow in lossy if (flow.interface, _destination(flow)) not in dead]
    worst = sorted(lossy, key=lambda flow: -flow.lost / flow.sent)[:_MOST_ROWS]
    if shown := survey.flows if every_path else worst:
        lines += _table(["plane", "path"], [[f.interface, _describe(f), *_figures([f])] for f in shown])
    more = " (--all lists them)" if len(shown) < len(lossy) else ""
    lines.append(f"{len(survey.lossy)} of {len(survey.flows)} paths are lossy{more}")
    for (interface, to), flows in dead.items():
        why = f"cannot send: {flows[0].send_error}" if flows[0].send_error else "mrc doctor can tell why"
        lines.append(f"dead plane {interface}: no path reaches {to}; {why}")
    cause = "a fault below may be in its answers' way" if survey.faults else _NOT_SERVING
    lines += [f"no answer from {peer}: {cause}" for peer in survey.silent_peers if peer not in unreachable]
    lines += [f"no answer from {peer}: {why}" for peer, why in unreachable.items()]
    return "\n".join(map(printable, [*lines, *map(_verdict, survey.faults), *notes]))


def as_deny_list(faults: Sequence[Fault]) -> str:
    parts = [fault.part for fault in faults if fault.is_certain]
    lines = [
        *(f"# {_verdict(fault)}" for fault in faults),
        f"version = {VERSION}",
        "\n[deny]",
        f"switches = {json.dumps([part[0] for part in parts if len(part) == 1], ensure_ascii=False)}",
        f"links = {json.dumps([part for part in parts if len(part) == 2], ensure_ascii=False)}",
    ]
    return "\n".join(lines) + "\n"
