"""A survey as text, as JSON, and as a deny list."""

import json
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from mrc._profile import VERSION
from mrc._tools.map._locate import Fault, Part
from mrc._tools.map._prober import Course
from mrc._tools.map._survey import Survey
from mrc._util.units import format_duration

_REPORT_VERSION = 1
_MOST_ROWS = 20


def _kind(part: Part) -> str:
    return "link" if len(part) == 2 else "switch"


def _name(part: Part) -> str:
    return f"{_kind(part)} {' - '.join(part)}"


def _path_record(course: Course, lossy: bool) -> dict[str, Any]:
    return {
        "peer": course.peer,
        "interface": course.interface,
        "local": str(course.local),
        "remote": str(course.target.address),
        "source_port": course.source.port,
        "flow_label": course.flow_label,
        "ev": course.ev,
        "nodes": course.path.nodes if course.path else None,
        "sent": course.sent,
        "lost": course.lost,
        "lossy": lossy,
        "rtt_median": statistics.median(course.rtts) if course.rtts else None,
        "rtt_max": max(course.rtts, default=None),
        "send_error": course.send_error,
    }


def as_json(survey: Survey, notes: Sequence[str]) -> str:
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
    paths = [_path_record(course, course in lossy) for course in survey.courses]
    fields = {"paths": paths, "faults": faults, "silent_peers": survey.silent_peers, "notes": notes}
    return json.dumps({"schema_version": _REPORT_VERSION, **fields})


def _figures(courses: Sequence[Course]) -> list[str]:
    sent, rtts = sum(c.sent for c in courses), sorted(rtt for c in courses for rtt in c.rtts)
    times = [format_duration(rtts[place]) if rtts else "-" for place in (len(rtts) // 2, -1)]
    return [str(sent), f"{1 - len(rtts) / sent:.1%}", *times]


def _table(first_headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    lines = [[*first_headings, "probes", "loss", "median RTT", "max RTT"], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        yield "  ".join(cell.ljust(width) if n < 2 else cell.rjust(width) for n, (cell, width) in cells)
    yield ""


def _describe(course: Course) -> str:
    ev = "" if course.ev is None else f"EV {course.ev}: "
    way = " > ".join(course.path.nodes) if course.path else f"port {course.source.port} to {course.peer}"
    return ev + way + (f" (cannot send: {course.send_error})" if course.send_error else "")


def _verdict(fault: Fault) -> str:
    others = " or ".join(map(_name, fault.alternatives))
    doubt = f" (or {others}: from this host they look alike)" if others else ""
    return f"fault: {_name(fault.part)} loses {fault.loss:.1%}{doubt}"


def as_text(survey: Survey, notes: Sequence[str], every_path: bool) -> str:
    groups: dict[tuple[str, str], list[Course]] = {}
    for course in survey.courses:
        to = f"{course.peer} at {course.target.address}" if course.peer else "switches and back"
        groups.setdefault((course.interface, to), []).append(course)
    rows = [[*key, str(len(courses)), *_figures(courses)] for key, courses in sorted(groups.items())]
    lines = [*_table(["plane", "to", "paths"], rows)]
    lossy = [course for course in survey.lossy if course.peer not in survey.silent_peers]
    worst = sorted(lossy, key=lambda course: -course.lost / course.sent)[:_MOST_ROWS]
    if shown := survey.courses if every_path else worst:
        lines += _table(["plane", "path"], [[c.interface, _describe(c), *_figures([c])] for c in shown])
    more = " (--all lists them)" if len(shown) < len(lossy) else ""
    lines.append(f"{len(survey.lossy)} of {len(survey.courses)} paths are lossy{more}")
    cause = "a fault below may be in its answers' way" if survey.faults else "is 'mrc-perf -s' running there?"
    lines += [f"no answer from {peer}: {cause}" for peer in survey.silent_peers]
    return "\n".join([*lines, *map(_verdict, survey.faults), *notes])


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
