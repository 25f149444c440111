"""Runs flows on a simulated network, and holds what happened."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrc import Error
from mrc._tools.sim._core import ffi, lib
from mrc._tools.sim._faults import Fault, Schedule
from mrc._tools.sim._network import MAX_SECONDS, Network, check_range, nanoseconds
from mrc._tools.sim._traffic import Flow, Rival

Floats = NDArray[np.float64]
Progress = Callable[[float], None]
"""Told the share of a run that is done."""

_EVENTS_PER_CALL = 100_000  # tens of milliseconds, so that Ctrl-C is prompt
_CONNECT_TIMEOUT = 10.0
_MAX_SAMPLES = 2000
_MAX_SAMPLED_VALUES = 4_000_000


class SimulationFailed(Error):
    """The simulator ran out of memory."""


@dataclass(frozen=True)
class FlowResult:
    completed: int
    bytes_acknowledged: int
    packets_sent: int
    packets_resent: int
    spurious_losses: int
    probes_sent: int
    retired_paths: int
    plane_bytes: list[int]
    plane_windows: list[int]
    plane_rtts: list[float]
    close_reason: str | None  # why its connection ended, if it did


@dataclass(frozen=True)
class Result:
    """Times are seconds since the traffic started."""

    elapsed: float
    flows: list[FlowResult]
    counters: dict[str, int]
    write_flows: NDArray[np.int64]  # these three have an entry per completed write, in order of time
    write_starts: Floats
    write_ends: Floats
    sample_times: Floats
    sample_bytes: Floats  # acknowledged so far, by time and flow; the rivals come last

    def goodputs(self, start: float, end: float) -> Floats:
        """Each flow's, in bits per second."""
        moved = [np.diff(np.interp([start, end], self.sample_times, flow))[0] for flow in self.sample_bytes.T]
        return np.array([nbytes * 8 / (end - start) for nbytes in moved])

    def finish_times(self) -> Floats:
        """When each flow's last completed write ended."""
        times = np.zeros(len(self.flows))
        np.maximum.at(times, self.write_flows, self.write_ends)
        return times

    def longest_pause(self, start: float) -> float:
        """Between completions, from the last one before `start` to the end of the run."""
        first = max(int(np.searchsorted(self.write_ends, start)) - 1, 0)
        return float(np.diff(self.write_ends[first:], append=self.elapsed).max(initial=0)) or self.elapsed

    @property
    def resent(self) -> float:
        sent = sum(flow.packets_sent for flow in self.flows)
        return sum(flow.packets_resent for flow in self.flows) / max(sent, 1)

    @property
    def close_reasons(self) -> list[str]:
        return [flow.close_reason for flow in self.flows if flow.close_reason]


class _Run:
    def __init__(
        self, sim: Any, traffic: Any, network: Network, flows: Sequence[Flow], rivals: Sequence[Rival]
    ) -> None:
        self._rivals = rivals
        self._unstarted = sorted(((flow.start, n) for n, flow in enumerate(flows)), reverse=True)
        self._sim, self._traffic, self._network, self._flows = sim, traffic, network, flows
        self._origin: int = lib.mrc_sim_now(sim)
        self._times: list[float] = []
        self._samples: list[Floats] = []

    @property
    def _now(self) -> float:
        return float(lib.mrc_sim_now(self._sim) - self._origin) / 1e9

    def _advance(self, until: float, progress: Callable[[], None]) -> bool:
        """False if the traffic stopped the run first."""
        while True:
            outcome = lib.mrc_sim_run(self._sim, self._origin + nanoseconds(until), _EVENTS_PER_CALL)
            if outcome == lib.MRC_SIM_NO_MEMORY:
                raise SimulationFailed("the simulator ran out of memory")
            if outcome != lib.MRC_SIM_YIELDED:
                return bool(outcome == lib.MRC_SIM_REACHED)
            progress()

    def connect(self, progress: Progress) -> None:
        self._advance(_CONNECT_TIMEOUT + 1, lambda: progress(0))
        # A connection opens on its first plane. Let the others finish probing, as they would in a real job.
        self._advance(self._now + min(4 * self._now, 0.2), lambda: progress(0))
        self._origin = lib.mrc_sim_now(self._sim)

    def _acknowledged(self) -> Floats:
        counts = np.empty(len(self._flows), np.uint64)
        lib.mrc_traffic_get_progress(self._traffic, ffi.from_buffer("uint64_t[]", counts))
        rivals = [lib.mrc_sim_rival_bytes(self._sim, number) for number in range(len(self._rivals))]
        return np.append(counts.astype(np.float64), rivals)

    def _start_flows(self, time: float) -> None:
        while self._unstarted and self._unstarted[-1][0] <= time:
            lib.mrc_traffic_start(self._traffic, self._unstarted.pop()[1])

    def _sample(self) -> None:
        self._times.append(self._now)
        self._samples.append(self._acknowledged())

    def transfer(self, schedule: Schedule, duration: float, interval: float, progress: Progress) -> None:
        total = sum(flow.size * flow.count for flow in self._flows)
        most = max(min(_MAX_SAMPLES, _MAX_SAMPLED_VALUES // len(self._flows)), 4)

        def report() -> None:
            progress(max(self._now / duration, self._acknowledged().sum() / total))

        schedule.advance_to(0)
        self._start_flows(0)
        for rival in self._rivals:
            start, end = (self._origin + nanoseconds(time) for time in (rival.start, rival.end))
            lib.mrc_sim_add_rival(self._sim, rival.source, rival.target, rival.plane, start, end, rival.bbr)
        self._sample()
        until = 0.0
        while until < duration and lib.mrc_traffic_unfinished(self._traffic):
            next_sample = len(self._times) * interval
            until = min(next_sample, schedule.next_time, duration, *(at for at, _ in self._unstarted[-1:]))
            if not self._advance(until, report):
                break
            schedule.advance_to(until)
            self._start_flows(until)
            if until == next_sample:
                self._sample()
                progress(max(until / duration, self._samples[-1].sum() / total))
            if len(self._times) > most:
                self._times, self._samples, interval = self._times[::2], self._samples[::2], interval * 2
        if self._now > self._times[-1]:
            self._sample()

    def _flow_result(self, number: int) -> FlowResult:
        stats, planes = ffi.new("struct mrc_flow_stats *"), self._network.planes
        lib.mrc_traffic_get_stats(self._traffic, number, stats)
        close_reason = ffi.string(ffi.cast("enum mrc_close_reason", stats.close_reason))
        return FlowResult(
            stats.completed,
            stats.bytes_acknowledged,
            stats.packets_sent,
            stats.packets_resent,
            stats.spurious_losses,
            stats.probes_sent,
            stats.retired_paths,
            list(stats.plane_bytes[0:planes]),
            list(stats.plane_windows[0:planes]),
            [rtt / 1e9 for rtt in stats.plane_rtts_ns[0:planes]],
            close_reason.removeprefix("MRC_END_").replace("_", " ").lower() if stats.close_reason else None,
        )

    def result(self) -> Result:
        count = ffi.new("size_t *")
        first = lib.mrc_traffic_completions(self._traffic, count)
        raw = ffi.buffer(first, count[0] * ffi.sizeof("struct mrc_flow_completion"))[:] if count[0] else b""
        flows, starts, ends = np.frombuffer(raw, np.int64).reshape(-1, 3).T
        counters = lib.mrc_sim_get_counters(self._sim)
        return Result(
            elapsed=self._now,
            flows=[self._flow_result(number) for number in range(len(self._flows))],
            counters={name: getattr(counters, name) for name, _ in ffi.typeof(counters).item.fields},
            write_flows=flows,
            write_starts=(starts - self._origin) / 1e9,
            write_ends=(ends - self._origin) / 1e9,
            sample_times=np.array(self._times),
            sample_bytes=np.array(self._samples),
        )


@contextlib.contextmanager
def _built(network: Network, flows: Sequence[Flow], seed: int) -> Iterator[tuple[Any, Any]]:
    fields = [name for name, _ in ffi.typeof("struct mrc_flow").fields]
    plans = ffi.new("struct mrc_flow[]", [[getattr(flow, name) for name in fields] for flow in flows])
    sim = traffic = ffi.NULL
    try:
        if sim := lib.mrc_sim_create(network.to_c(seed)):
            traffic = lib.mrc_traffic_create(sim, plans, len(flows), nanoseconds(_CONNECT_TIMEOUT))
        if not traffic:
            raise SimulationFailed("the simulator ran out of memory or connections")
        yield sim, traffic
    finally:
        if sim:
            lib.mrc_sim_destroy(sim)
        if traffic:
            lib.mrc_traffic_destroy(traffic)


def simulate(
    network: Network,
    flows: Sequence[Flow],
    faults: Sequence[Fault] = (),
    *,
    rivals: Sequence[Rival] = (),
    duration: float = MAX_SECONDS,
    interval: float = math.inf,
    seed: int = 1,
    progress: Progress | None = None,
) -> Result:
    """Connect, then run until every flow has finished or failed, or for `duration`.

    Progress is sampled every `interval`, which doubles whenever there would be too many samples.
    """
    for fault in faults:
        fault.check_against(network)
    ends = [(flow.source, flow.target) for flow in flows] + [(rival.source, rival.target) for rival in rivals]
    if not all(0 <= host < network.hosts for pair in ends for host in pair):
        raise ValueError("a flow names a host that the network lacks")
    check_range("the number of rivals", len(rivals), 0, lib.MRC_SIM_MAX_RIVALS)
    if not all(0 <= rival.plane < network.planes and rival.source != rival.target for rival in rivals):
        raise ValueError("a rival needs two hosts, and a plane that the network has")
    progress = progress or (lambda _: None)
    with _built(network, flows, seed) as (sim, traffic):
        schedule = Schedule(sim, network, faults)
        run = _Run(sim, traffic, network, flows, rivals)
        run.connect(progress)
        run.transfer(schedule, duration, min(interval, duration / 200), progress)
        progress(1)
        return run.result()
