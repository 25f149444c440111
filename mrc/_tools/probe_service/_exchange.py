"""The doctor's conversation with `mrc-perf -s`: surveys, routes, and then rounds of probes."""

import contextlib
import ipaddress
import time
from dataclasses import dataclass, field

from mrc import Endpoint
from mrc._tools.control_channel import Control, Examine, Failed, near_address, peer_host
from mrc._tools.probe_service._probes import Arrival, Probe, Prober, Sockets
from mrc._tools.probe_service._survey import Route, Survey, find_routes, take_survey

MAX_ROUND = 256
_LONGEST_SESSION = 120.0
_ANSWER_SECONDS = 20.0


@dataclass(frozen=True)
class Introduction:
    survey: Survey
    sockets: Sockets
    near: str = ""
    far: str = ""


@dataclass(frozen=True)
class Routes:
    routes: list[list[Route]]


@dataclass(frozen=True)
class Round:
    """`secrets` came in the server's earlier probes."""

    probes: list[Probe]
    secrets: list[str]


@dataclass(frozen=True)
class Sent:
    errors: list[int]


@dataclass(frozen=True)
class Collect:
    pass


@dataclass(frozen=True)
class Collected:
    arrivals: list[Arrival]


@dataclass(frozen=True)
class Goodbye:
    pass


@dataclass
class Delivery:
    """What became of a probe in one direction: how it arrived, or the errno that kept it from leaving."""

    arrival: Arrival | None = None
    error: int = 0


@dataclass
class ProbeResult:
    out: Delivery = field(default_factory=Delivery)
    back: Delivery = field(default_factory=Delivery)

    @property
    def passed(self) -> bool:
        return bool(self.out.arrival and self.back.arrival)


def _introduce(
    control: Control, endpoint: Endpoint, on_server: bool, cleanup: contextlib.ExitStack, timeout: float
) -> tuple[Survey, Introduction, Prober]:
    on_loopback = ipaddress.ip_address(peer_host(control.connection)).is_loopback
    ours = take_survey(endpoint, on_loopback)
    prober = Prober(ours.nics, on_server, cleanup)
    control.send(
        Introduction(ours, prober.sockets, near_address(control.connection), peer_host(control.connection))
    )
    theirs = control.receive(Introduction, timeout=timeout)
    try:
        theirs.survey.check()
        if any(nic.ip.ip.is_loopback != on_loopback for nic in theirs.survey.nics):
            raise ValueError("loopback is spoken to on loopback only")
        prober.aim(theirs.survey.nics, theirs.sockets)
    except ValueError as error:
        raise Failed(f"{control.connection.peer} sent a bad survey: {error}") from None
    return ours, theirs, prober


def answer(control: Control, endpoint: Endpoint, timeout: float, seconds: float) -> None:
    """The server's part. It waits `timeout` for each message, and stays for `seconds` at most."""
    deadline = time.monotonic() + min(seconds, _LONGEST_SESSION)
    with contextlib.ExitStack() as cleanup:
        ours, theirs, prober = _introduce(control, endpoint, True, cleanup, timeout)
        control.send(Routes(find_routes(ours, theirs.survey)))
        while time.monotonic() < deadline:
            request: object = control.receive(Round, Collect, Goodbye, timeout=timeout)
            if isinstance(request, Round):
                prober.trust(request.secrets)
                control.send(Sent([prober.send(probe) for probe in request.probes]))
            elif isinstance(request, Collect):
                control.send(Collected(prober.collect()))
            else:
                return
            control.flush(timeout)
    raise Failed("the examination took too long")


@dataclass(frozen=True)
class End:
    """One of the two hosts. `name` is empty for this one; `routes` are by own NIC, then by the other's."""

    name: str
    survey: Survey
    routes: list[list[Route]]
    source_ports: list[int]


class Session:
    """The doctor's part. `cleanup` closes its sockets."""

    def __init__(self, control: Control, endpoint: Endpoint, cleanup: contextlib.ExitStack) -> None:
        self._control = control
        control.send(Examine())
        ours, theirs, self._prober = _introduce(control, endpoint, False, cleanup, _ANSWER_SECONDS)
        self.client = End("", ours, find_routes(ours, theirs.survey), self._prober.sockets.source_ports)
        routes = control.receive(Routes, timeout=_ANSWER_SECONDS).routes
        if [len(row) for row in routes] != [len(ours.nics)] * len(theirs.survey.nics):
            raise Failed(f"{control.connection.peer} sent the wrong number of routes")
        self.server = End(peer_host(control.connection), theirs.survey, routes, theirs.sockets.source_ports)
        self.near, self.far = near_address(control.connection), theirs.near
        self.translated = (self.near, self.server.name) != (theirs.far, theirs.near)
        self._results: list[ProbeResult] = []  # by serial
        self._secrets: set[str] = set()

    def _round(self, results: dict[Probe, ProbeResult], probes: list[Probe], seconds: float) -> None:
        control = self._control
        control.send(Round(probes, sorted(self._secrets)))
        ours = [self._prober.send(probe) for probe in probes]
        theirs = control.receive(Sent, timeout=_ANSWER_SECONDS).errors
        for probe, out, back in zip(probes, ours, theirs, strict=False):
            results[probe].out.error, results[probe].back.error = out, back
        self._results += [results[probe] for probe in probes]
        time.sleep(seconds)
        control.send(Collect())
        arrivals = control.receive(Collected, timeout=_ANSWER_SECONDS).arrivals
        self._prober.trust([arrival.secret for arrival in arrivals])
        for arrival in arrivals:
            if arrival.serial < len(self._results):
                self._results[arrival.serial].out.arrival = arrival
        for arrival in self._prober.collect():
            self._results[arrival.serial].back.arrival = arrival
            self._secrets.add(arrival.secret)

    def probe(self, probes: list[Probe], waits: tuple[float, ...]) -> dict[Probe, ProbeResult]:
        """Send each probe both ways until it has passed, at most once for each of the `waits`."""
        results = {probe: ProbeResult() for probe in probes}
        for seconds in waits:
            left = [probe for probe, result in results.items() if not result.passed]
            for start in range(0, len(left), MAX_ROUND):
                self._round(results, left[start : start + MAX_ROUND], seconds)
        return results

    def finish(self) -> None:
        self._control.send(Goodbye())
