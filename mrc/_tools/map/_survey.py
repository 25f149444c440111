"""Probes every course, looks harder at the lossy ones, and draws conclusions."""

from collections.abc import Sequence
from dataclasses import dataclass

from mrc._tools.map._locate import Fault, Reading, is_lossy, locate
from mrc._tools.map._prober import Course, Prober

_SECOND_LOOK = 10  # times the first: enough to tell a link losing 5% from the switch at its end
_MOST_SECOND_LOOKS = 100  # times the first count, over all courses


@dataclass(frozen=True)
class Survey:
    courses: Sequence[Course]
    lossy: Sequence[Course]
    silent_peers: Sequence[str]  # no answer on any plane: more likely not listening than cut off
    faults: Sequence[Fault]


def _worth_another_look(courses: Sequence[Course], lossy: Sequence[Course]) -> list[Course]:
    """One plane's lossy paths, and the shorter mirrors along them, which are what narrows a fault down."""
    suspects = [course for course in lossy if course.peer is None] or lossy
    ways = {c.path.switches[:depth] for c in suspects if c.path for depth in range(len(c.path.switches) + 1)}
    mirrors = [c for c in courses if c.peer is None and c.path]
    along = [c for c in mirrors if c.path and c.path.switches[: len(c.path.switches) // 2 + 1] in ways]
    return [course for course in dict.fromkeys([*suspects, *along]) if course.rtts]


def survey(prober: Prober, courses: Sequence[Course], count: int, threshold: float) -> Survey:
    def lossy(among: Sequence[Course]) -> list[Course]:
        return [course for course in among if is_lossy(course.sent, course.lost, threshold)]

    prober.run(courses, count)
    answering = {course.peer for course in courses if course.rtts}
    silent = list(dict.fromkeys(c.peer for c in courses if c.peer and c.peer not in answering))
    planes: dict[str, list[Course]] = {}
    for course in courses:
        if course.path and course.peer not in silent:
            planes.setdefault(course.interface, []).append(course)
    if again := [course for plane in planes.values() for course in _worth_another_look(plane, lossy(plane))]:
        prober.run(again, count * max(1, min(_SECOND_LOOK, _MOST_SECOND_LOOKS // len(again))))
    faults = [
        fault
        for plane in planes.values()
        for fault in locate([Reading(c.path, c.sent, c.lost) for c in plane if c.path], threshold)
    ]
    return Survey(courses, lossy(courses), silent, faults)
