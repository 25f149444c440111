"""Probes every flow, looks harder at the lossy ones, and draws conclusions."""

import array
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mrc._tools.map._locate import Fault, Reading, is_lossy, locate
from mrc._tools.map._prober import Flow, Prober

_SECOND_LOOK = 10  # times the first: enough to tell a link losing 5% from the switch at its end
_MOST_SECOND_LOOKS = 100  # times the first count, over all flows


@dataclass(frozen=True)
class Survey:
    flows: Sequence[Flow]
    lossy: Sequence[Flow]
    silent_peers: Sequence[str]  # no answer on any plane: more likely not listening than cut off
    faults: Sequence[Fault]


def _worth_another_look(flows: Sequence[Flow], lossy: Sequence[Flow]) -> list[Flow]:
    """One plane's lossy paths, and the shorter mirrors along them, which are what narrows a fault down."""
    suspects = [flow for flow in lossy if flow.peer is None] or lossy
    ways = {f.path.switches[:depth] for f in suspects if f.path for depth in range(len(f.path.switches) + 1)}
    mirrors = [f for f in flows if f.peer is None and f.path]
    along = [f for f in mirrors if f.path and f.path.switches[: len(f.path.switches) // 2 + 1] in ways]
    return [flow for flow in dict.fromkeys([*suspects, *along]) if flow.rtts]


def _through_translators(prober: Prober, flows: Sequence[Flow], count: int) -> list[Flow]:
    """A translator spoils the ICRC, so a plane that has answered nothing gets probes that survive one."""
    answering = {(flow.interface, flow.target) for flow in flows if flow.rtts and not flow.path}
    twins = {
        flow: replace(flow, translated=True, sent=0, rtts=array.array("f"), give_up_at=float("inf"))
        for flow in flows
        if not flow.path and (flow.interface, flow.target) not in answering
    }
    if not twins:
        return list(flows)
    prober.run(list(twins.values()), count)
    answering = {(twin.interface, twin.target) for twin in twins.values() if twin.rtts}
    return [twins[flow] if (flow.interface, flow.target) in answering else flow for flow in flows]


def survey(prober: Prober, flows: Sequence[Flow], count: int, threshold: float) -> Survey:
    def lossy(among: Sequence[Flow]) -> list[Flow]:
        return [flow for flow in among if is_lossy(flow.sent, flow.lost, threshold)]

    prober.run(flows, count)
    flows = _through_translators(prober, flows, count)
    answering = {flow.peer for flow in flows if flow.rtts}
    silent = list(dict.fromkeys(f.peer for f in flows if f.peer and f.peer not in answering))
    planes: dict[str, list[Flow]] = {}
    for flow in flows:
        if flow.path and flow.peer not in silent:
            planes.setdefault(flow.interface, []).append(flow)
    if again := [flow for plane in planes.values() for flow in _worth_another_look(plane, lossy(plane))]:
        prober.run(again, count * max(1, min(_SECOND_LOOK, _MOST_SECOND_LOOKS // len(again))))
    faults = [
        fault
        for plane in planes.values()
        for fault in locate([Reading(f.path, f.sent, f.lost) for f in plane if f.path], threshold)
    ]
    return Survey(flows, lossy(flows), silent, faults)
