"""A test's figures in the shape of iperf3's JSON. The text and the demo are drawn from these too."""

import email.utils
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrc._tools.perf._messages import Plan, PlaneCount, Result, StreamCount
from mrc._tools.perf._run import Interval, Outcome

SCHEMA_VERSION = 1
Json = dict[str, Any]

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "p99_9": 99.9, "max": 100}
_NO_PLANE = PlaneCount("", "", "", "", 0, 0.0, 0, 0, 0)


def _share(part: float, whole: float) -> float:
    return part / whole if whole > 1e-9 else 0.0


def suffix(plan: Plan, reverse: bool) -> str:
    """What iperf3 appends to the keys of a direction."""
    return "_bidir_reverse" if reverse and plan.forward else ""


def _indices(plan: Plan, reverse: bool) -> list[int]:
    return [index for index, direction in enumerate(plan.streams) if direction == reverse]


def _flow(start: float, end: float, nbytes: int, pause: float, sender: bool) -> Json:
    return {
        "start": start,
        "end": end,
        "seconds": end - start,
        "bytes": nbytes,
        "bits_per_second": _share(8 * nbytes, end - start),
        "longest_pause": pause,
        "sender": sender,
    }


def _plane(plane: PlaneCount, reverse: bool, nbytes: int, seconds: float) -> Json:
    return {
        "interface": plane.interface,
        "local": plane.local,
        "remote": plane.remote,
        "reverse": reverse,
        "state": plane.state,
        "payload": plane.payload,
        "rtt": plane.rtt,
        "bytes": nbytes,
        "bits_per_second": _share(8 * nbytes, seconds),
    }


def _find(planes: Sequence[PlaneCount], local: str, remote: str) -> PlaneCount | None:
    return next((plane for plane in planes if (plane.local, plane.remote) == (local, remote)), None)


def interval_json(plan: Plan, interval: Interval) -> Json:
    """As the client sees it. Only a sender knows its retransmits."""
    before, after = interval.before, interval.after

    def flow(indices: list[int], reverse: bool) -> Json:
        pairs = [(before.streams[index], after.streams[index]) for index in indices]
        nbytes = sum(max(new.nbytes - old.nbytes, 0) for old, new in pairs)
        pause = max(interval.pauses[index] for index in indices)
        figures = _flow(before.seconds, after.seconds, nbytes, pause, not reverse) | {"omitted": False}
        if not reverse:
            figures["retransmits"] = sum(new.retransmits - old.retransmits for old, new in pairs)
        return figures

    streams = [{"socket": index} | flow([index], reverse) for index, reverse in enumerate(plan.streams)]
    document: Json = {"streams": streams, "planes": []}
    for reverse, earlier, planes in zip(plan.directions, before.planes, after.planes, strict=True):
        document["sum" + suffix(plan, reverse)] = flow(_indices(plan, reverse), reverse)
        for plane in planes:
            old = _find(earlier, plane.local, plane.remote) or _NO_PLANE
            row = _plane(plane, reverse, plane.nbytes - old.nbytes, after.seconds - before.seconds)
            if not reverse:
                row["retransmits"] = plane.retransmits - old.retransmits
            document["planes"].append(row)
    return document


def _start(outcome: Outcome) -> Json:
    plan = outcome.plan
    host, _, port = outcome.peer.rpartition(":")
    return {
        "timestamp": {
            "time": email.utils.formatdate(outcome.began, usegmt=True),
            "timesecs": int(outcome.began),
        },
        "accepted_connection" if outcome.on_server else "connecting_to": {
            "host": host.strip("[]"),
            "port": int(port) if port.isdecimal() else None,
        },
        "test_start": {
            "protocol": "TCP" if plan.tcp else "MRC",
            "test": "latency" if plan.latency else "throughput",
            "num_streams": plan.parallel,
            "blksize": plan.length,
            "duration": plan.seconds,
            "bytes": 0 if plan.latency else plan.amount,
            "blocks": plan.amount if plan.latency else 0,
            "reverse": int(not plan.forward),
            "bidir": int(plan.forward and plan.reverse),
            "depth": 1 if plan.latency else plan.depth,
            "paths": plan.paths or None,
            "burst": plan.burst or None,
            "congestion": plan.congestion or None,
            "verify": plan.verify or plan.latency,
            "encrypted": outcome.encrypted,
        },
    }


def _ends(outcome: Outcome, ours: Result, reverse: bool) -> tuple[Result | None, Result | None]:
    """The totals of a direction's sender and receiver, where they are known."""
    return (ours, outcome.theirs) if reverse == outcome.on_server else (outcome.theirs, ours)


def _sums(outcome: Outcome, ours: Result, indices: list[int], reverse: bool) -> tuple[Json, Json]:
    """Both ends count placed bytes, so either one's figures can stand in for those of a lost peer."""
    sender, receiver = _ends(outcome, ours, reverse)
    sent, received = ([(end or ours).streams[index] for index in indices] for end in (sender, receiver))

    def flow(counts: list[StreamCount], timed: list[StreamCount]) -> Json:
        seconds, pause = max(c.seconds for c in timed), max(c.longest_pause for c in counts)
        figures = _flow(0.0, seconds, sum(c.nbytes for c in counts), pause, reverse == outcome.on_server)
        return figures | {"messages": sum(count.messages for count in counts)}

    # The longer of the two clocks: one that started late would flatter the rate.
    sum_sent, sum_received = flow(sent, sent), flow(received, sent + received)
    if sender:
        sum_sent["packets"] = sum(count.packets for count in sent)
        sum_sent["retransmits"] = sum(count.retransmits for count in sent)
    if receiver:
        sum_received["verified_bytes"] = sum(count.verified for count in received)
    return sum_sent, sum_received


def _planes(outcome: Outcome, ours: Result) -> list[Json]:
    rows = []
    for position, reverse in enumerate(outcome.plan.directions):
        sender, _ = _ends(outcome, ours, reverse)
        seconds = _sums(outcome, ours, _indices(outcome.plan, reverse), reverse)[1]["seconds"]
        for plane in ours.planes[position]:
            row = _plane(plane, reverse, plane.nbytes, seconds)
            sent: PlaneCount | None = plane
            if sender is not ours:
                sent = _find(sender.planes[position] if sender else [], plane.remote, plane.local)
            if sent:
                row |= {"rtt": sent.rtt, "packets": sent.packets, "retransmits": sent.retransmits}
            rows.append(row)
    return rows


def _cpu(outcome: Outcome, ours: Result) -> Json:
    percent, per_gb = {}, {}
    for name, end in ("host", ours), ("remote", outcome.theirs):
        if end:
            total = end.user_seconds + end.system_seconds
            for kind, seconds in ("total", total), ("user", end.user_seconds), ("system", end.system_seconds):
                percent[f"{name}_{kind}"] = 100 * _share(seconds, end.seconds)
            if nbytes := sum(count.nbytes for count in end.streams):
                per_gb[name] = total / (nbytes / 1e9)
    return {"cpu_utilization_percent": percent, "cpu_seconds_per_gb": per_gb}


def _latency(round_trips: Sequence[float]) -> Json:
    samples = np.asarray(round_trips)
    values = np.percentile(samples, list(_PERCENTILES.values()), method="inverted_cdf").tolist()
    figures = dict(zip(_PERCENTILES, values, strict=True))
    return {"round_trips": len(samples), "mean": float(samples.mean())} | figures


def _end(outcome: Outcome, ours: Result) -> Json:
    plan = outcome.plan
    end: Json = {"streams": []}
    for index, reverse in enumerate(plan.streams):
        sent, received = ({"socket": index} | each for each in _sums(outcome, ours, [index], reverse))
        end["streams"].append({"sender": sent, "receiver": received})
    for reverse in plan.directions:
        sent, received = _sums(outcome, ours, _indices(plan, reverse), reverse)
        end |= {"sum_sent" + suffix(plan, reverse): sent, "sum_received" + suffix(plan, reverse): received}
    if outcome.round_trips:
        end["latency"] = _latency(outcome.round_trips)
    return end | _cpu(outcome, ours)


def report_json(outcome: Outcome, intervals: Sequence[Json] = ()) -> Json:
    ours = outcome.ours
    document = {
        "schema_version": SCHEMA_VERSION,
        "start": _start(outcome),
        "intervals": list(intervals),
        "end": _end(outcome, ours) if ours else {},
        "planes": _planes(outcome, ours) if ours else [],
    }
    remarks = {"warning": outcome.warning, "error": outcome.error}
    return document | {key: text for key, text in remarks.items() if text}
