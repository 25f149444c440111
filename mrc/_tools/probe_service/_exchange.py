"""The doctor's conversation with `mrc-perf -s`: surveys, routes, and then rounds of probes."""

import contextlib
import ipaddress
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from mrc import Endpoint
from mrc._tools.control_channel import Control, Examine, Failed, peer_host
from mrc._tools.internals import near_address
from mrc._tools.probe_service._probes import Arrival, Probe, Prober, Sent
from mrc._tools.probe_service._survey import Aftermath, Route, Survey, find_routes, look_again, take_survey

MAX_ROUND = 256
_LONGEST_SESSION = 120.0
_ANSWER_SECONDS = 20.0


@dataclass(frozen=True)
class Introduction:
    """`near` and `far` are the connection's two addresses, as this end sees them."""

    survey: Survey
    cookie: str
    port: int
    near: str
    far: str


@dataclass(frozen=True)
class Routes:
    routes: list[list[Route]]


@dataclass(frozen=True)
class Round:
    """The client sends first, which opens its firewall to the server. `secrets` came in earlier probes."""

    probes: list[Probe]
    secrets: list[str]
    watch: bool = False


@dataclass(frozen=True)
class Expecting:
    watching: bool


@dataclass(frozen=True)
class YourTurn:
    pass


@dataclass(frozen=True)
class TurnTaken:
    sent: list[Sent]


@dataclass(frozen=True)
class Collect:
    pass


@dataclass(frozen=True)
class Collected:
    arrivals: list[Arrival]
    overflows: int


@dataclass(frozen=True)
class Goodbye:
    pass


@dataclass
class Delivery:
    """What became of a probe in one direction. `overflowed` says that the receiver itself lost packets."""

    sent: Sent = field(default_factory=Sent)
    got: Arrival = field(default_factory=Arrival)
    overflowed: bool = False

    @property
    def passed(self) -> bool:
        return bool(self.got.whole)

    @property
    def lost(self) -> int:
        return 0 if self.overflowed else max(self.sent.count - self.got.whole - self.got.damaged, 0)

    def take(self, got: Arrival) -> None:
        """Of all tries, the one that got furthest counts."""
        old = self.got
        if (got.whole, got.damaged, len(got.sniffed)) >= (old.whole, old.damaged, len(old.sniffed)):
            self.got = got


@dataclass
class ProbeResult:
    out: Delivery = field(default_factory=Delivery)
    back: Delivery = field(default_factory=Delivery)

    @property
    def passed(self) -> bool:
        return self.out.passed and self.back.passed


@dataclass
class End:
    """One of the two hosts. `name` is empty for this one; `routes` are by own NIC, then by the other's."""

    name: str
    survey: Survey
    routes: list[list[Route]]
    port: int
    address: str  # its own, on the connection
    seen_as: str = ""  # that address, past any translator
    watching: bool = False  # whether it sees what reaches its NICs
    aftermath: Aftermath = field(default_factory=Aftermath)


def _introduce(
    control: Control, endpoint: Endpoint, on_server: bool, cleanup: contextlib.ExitStack, timeout: float
) -> tuple[End, Introduction, Prober]:
    connection = control.connection
    near, far = near_address(connection), peer_host(connection).partition("%")[0]
    on_loopback = ipaddress.ip_address(far).is_loopback
    ours = take_survey(endpoint, on_loopback, near)
    prober = Prober(endpoint, ours.nics, on_server, cleanup)
    control.send(Introduction(ours, prober.cookie.hex(), endpoint.port, near, far))
    theirs = control.receive(Introduction, timeout=timeout)
    try:
        theirs.survey.check()
        if any(nic.ip.ip.is_loopback != on_loopback for nic in theirs.survey.nics):
            raise ValueError("loopback is spoken to on loopback only")
        if not 0 < theirs.port < 65536:
            raise ValueError("its port is wrong")
        if any(str(ipaddress.ip_address(each)) != each or "%" in each for each in (theirs.near, theirs.far)):
            raise ValueError("its addresses are wrong")
        cookie = bytes.fromhex(theirs.cookie)
    except ValueError as error:
        raise Failed(f"{connection.peer} sent a bad survey: {error}") from None
    # A translator may have given the connection's address and port other numbers.
    seen = far, int(connection.peer.rpartition(":")[2])
    targets = [
        seen if nic.address == theirs.near else (nic.address, theirs.port) for nic in theirs.survey.nics
    ]
    routes = find_routes(ours, [address for address, _ in targets])
    prober.aim(theirs.survey.nics, routes, [*targets, ("", theirs.port)], cookie)
    return End("", ours, routes, endpoint.port, near), theirs, prober


def answer(control: Control, endpoint: Endpoint, timeout: float, seconds: float) -> None:
    """The server's part. It waits `timeout` for each message, and stays for `seconds` at most."""
    deadline = time.monotonic() + min(seconds, _LONGEST_SESSION)
    with contextlib.ExitStack() as cleanup:
        ours, _, prober = _introduce(control, endpoint, True, cleanup, timeout)
        control.send(Routes(ours.routes))
        while time.monotonic() < deadline:
            request: object = control.receive(Round, Collect, Goodbye, timeout=timeout)
            if isinstance(request, Round):
                serials = prober.expect(request.probes, request.secrets)
                control.send(Expecting(request.watch and prober.watch()))
                control.receive(YourTurn, timeout=timeout)
                control.send(TurnTaken(prober.send(serials)))
            elif isinstance(request, Collect):
                control.send(Collected(prober.collect(), prober.overflows()))
            else:
                control.send(look_again(ours.survey))
                return
            control.flush(timeout)
    raise Failed("the examination took too long")


class Session:
    """The doctor's part. `cleanup` closes its sockets."""

    def __init__(self, control: Control, endpoint: Endpoint, cleanup: contextlib.ExitStack) -> None:
        self._control = control
        control.send(Examine())
        self.client, theirs, self._prober = _introduce(control, endpoint, False, cleanup, _ANSWER_SECONDS)
        routes = control.receive(Routes, timeout=_ANSWER_SECONDS).routes
        if [len(row) for row in routes] != [len(self.client.survey.nics)] * len(theirs.survey.nics):
            raise Failed(f"{control.connection.peer} sent the wrong number of routes")
        self.server = End(peer_host(control.connection), theirs.survey, routes, theirs.port, theirs.near)
        self.client.seen_as, self.server.seen_as = theirs.far, self.server.name
        self.server_is_hidden = self.server.seen_as != theirs.near
        self.rtt = max(plane.base_rtt for plane in control.connection.stats().planes)
        self.results: dict[Probe, ProbeResult] = {}
        self._by_serial: list[ProbeResult] = []
        self._secrets: set[str] = set()
        self._overflows = 0, 0

    def _collect(self, current: Sequence[ProbeResult]) -> bool:
        """Returns whether anything new has arrived."""
        self._control.send(Collect())
        theirs, ours = self._control.receive(Collected, timeout=_ANSWER_SECONDS), self._prober.collect()
        self._prober.trust([arrival.secret for arrival in theirs.arrivals])
        for arrival in theirs.arrivals:
            if arrival.serial < len(self._by_serial):
                self._by_serial[arrival.serial].out.take(arrival)
        for arrival in ours:
            self._by_serial[arrival.serial].back.take(arrival)
            self._secrets.add(arrival.secret)
        before, self._overflows = self._overflows, (theirs.overflows, self._prober.overflows())
        for result in current:
            result.out.overflowed |= before[0] != self._overflows[0]
            result.back.overflowed |= before[1] != self._overflows[1]
        return bool(theirs.arrivals or ours)

    def _round(self, probes: list[Probe], watch: bool) -> list[ProbeResult]:
        control, proofs = self._control, sorted(self._secrets)
        results = [self.results.setdefault(probe, ProbeResult()) for probe in probes]
        serials = self._prober.expect(probes, ())
        self._by_serial += results
        control.send(Round(probes, proofs, watch))
        self.server.watching |= control.receive(Expecting, timeout=_ANSWER_SECONDS).watching
        self.client.watching |= watch and self._prober.watch()
        ours = self._prober.send(serials)
        control.send(YourTurn())
        theirs = control.receive(TurnTaken, timeout=_ANSWER_SECONDS).sent
        for result, out, back in zip(results, ours, theirs, strict=False):
            result.out.sent, result.back.sent = out, back
        return results

    def probe(self, probes: Sequence[Probe], waits: Sequence[float], *, watch: bool = False) -> None:
        """Send each both ways until it has passed, at most once for each of the `waits`. Fills `results`."""
        for seconds in waits:
            left = [p for p in dict.fromkeys(probes) if not self.results.get(p, ProbeResult()).passed]
            for start in range(0, len(left), MAX_ROUND):
                results = self._round(left[start : start + MAX_ROUND], watch)
                time.sleep(seconds)
                self._collect(results)

    def count(self, probes: Sequence[Probe], patience: float) -> None:
        """Send each once, and wait until all is in or nothing more has come for a while. Fills `results`."""
        results = self._round(list(probes), False) if probes else []
        self._collect(results)
        while any(result.out.lost or result.back.lost for result in results):
            time.sleep(patience + self.rtt)
            if not self._collect(results):
                return

    def finish(self) -> None:
        self._control.send(Goodbye())
        self.client.aftermath = look_again(self.client.survey)
        theirs = self.server.aftermath = self._control.receive(Aftermath, timeout=_ANSWER_SECONDS)
        if not len(theirs.frame_errors) == len(theirs.has_neighbour) == len(self.server.survey.nics):
            raise Failed(f"{self._control.connection.peer} sent the wrong number of counts")
