"""The probes that two hosts send each other. Both number them alike, from 0."""

import contextlib
import itertools
import secrets
import statistics
import struct
import time
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from mrc import Endpoint
from mrc._tools.control_channel import Failed
from mrc._tools.probe_service._port import HEADERS, MARKER, Packet, Sniffer, Way, listening
from mrc._tools.probe_service._survey import Nic, Route

SMALL = 80  # bytes, IP header included, like every size here
LARGEST = 65535
MAX_PACKETS, _MAX_BYTES = 32768, 128 << 20
_LONGEST_ROUND = 2.0
# A peer may name addresses that are not its own. One gets large probes, or more than a few, only after the
# peer has repeated a secret that was sent there.
MAX_UNPROVEN_PER_PAIR, _MAX_UNPROVEN = 8, 2048
_EVERYONE = {4: "255.255.255.255", 6: "ff02::1"}

# The marker, the receiver's cookie, the sender's secret for this target, serial and time. A CRC comes last.
_BODY = struct.Struct("!B7s8sIQ")
_FILLING = secrets.token_bytes(LARGEST)

Pair = tuple[int, int]  # our NIC and theirs
Target = tuple[str, int]


@dataclass(frozen=True)
class Probe:
    """`count` packets each way between two NICs, which are given by their places in the surveys.

    With a `gap` they are paced, beside the round's others. A `broadcast` goes to all on the NIC's link.
    """

    client: int
    server: int
    size: int = SMALL
    tos: int = 0
    count: int = 1
    gap: float = 0.0
    broadcast: bool = False


@dataclass(frozen=True)
class Sent:
    """`error` is the errno with which the host refused the others."""

    count: int = 0
    error: int = 0


@dataclass(frozen=True)
class Arrival:
    """What has come of one probe's packets. The fields from `secret` to `tos` are the first whole one's."""

    serial: int = 0
    whole: int = 0
    damaged: int = 0
    secret: str = ""
    source: str = ""
    source_port: int = 0
    tos: int = 0
    devices: list[int] = field(default_factory=list)  # by which they reached the socket
    sniffed: list[int] = field(default_factory=list)  # those that they reached, if that was watched
    queued: float = 0.0  # seconds by which most took longer than the quickest
    rate: float = 0.0  # bits per second at which a train's later half came, while it was coming
    mean_rate: float = 0.0  # of all of it, pauses included


@dataclass
class _Tally:
    size: int
    first: Packet | None = None
    damaged: int = 0
    devices: set[int] = field(default_factory=set)
    sniffed: set[int] = field(default_factory=set)
    times: list[tuple[int, int]] = field(default_factory=list)  # of arrival, and how long after sending

    def _timing(self) -> tuple[float, float]:
        if len(self.times) < 8:
            return 0.0, 0.0
        # The later half, since a token bucket lets the start of a train through at once.
        arrivals, delays = zip(*self.times[len(self.times) // 2 :], strict=True)
        queued = statistics.median(delays) - min(delay for _, delay in self.times)
        # Many at a time, as NICs and radios deliver in batches; and a median, as a sender may be interrupted.
        step = min(max(4, len(arrivals) // 6), len(arrivals) - 1)
        gap = statistics.median(b - a for a, b in zip(arrivals, arrivals[step:], strict=False)) / step
        return queued / 1e9, 8e9 * self.size / gap if gap > 0 else 0.0

    def summary(self, serial: int) -> Arrival:
        queued, rate = self._timing()
        arrival = Arrival(
            serial,
            len(self.times),
            self.damaged,
            devices=sorted(self.devices),
            sniffed=sorted(self.sniffed),
            queued=queued,
            rate=rate,
        )
        if not (got := self.first):
            return arrival
        secret = _BODY.unpack_from(got.data)[2].hex()
        if (span := self.times[-1][0] - self.times[0][0]) > 0:
            arrival = replace(arrival, mean_rate=8e9 * self.size * (len(self.times) - 1) / span)
        return replace(arrival, secret=secret, source=got.source, source_port=got.source_port, tos=got.tos)


class Prober:
    """One host's part. `cleanup` closes its sockets."""

    def __init__(
        self, endpoint: Endpoint, nics: list[Nic], on_server: bool, cleanup: contextlib.ExitStack
    ) -> None:
        self._nics, self._on_server, self._cleanup = nics, on_server, cleanup
        self.cookie = secrets.token_bytes(7)
        self._secrets: dict[tuple[Pair, Target], bytes] = {}
        self._proven: dict[Pair, Target] = {}
        self._heard: dict[Pair, Target] = {}  # where the peer's probes come from, past any translator
        self._unproven = Counter[Pair | int]()
        self._probes: list[Probe] = []
        self._tallies: dict[int, _Tally] = {}
        self._changed: set[int] = set()
        self._packets = self._bytes = self._received = 0
        self._sniffer: Sniffer | None = None
        self._port = cleanup.enter_context(listening(endpoint, self.cookie, self._note))

    def aim(self, nics: list[Nic], routes: list[list[Route]], targets: list[Target], cookie: bytes) -> None:
        """At the peer's NICs, whose last target gives the peer's own port."""
        self._far, self._routes, self._targets, self._far_cookie = nics, routes, targets, cookie

    def trust(self, repeated: Sequence[str]) -> None:
        known = set(repeated)
        for (pair, target), secret in self._secrets.items():
            if secret.hex() in known:
                self._proven.setdefault(pair, target)

    def watch(self) -> bool:
        """Starts looking at the NICs themselves, if this process may."""
        with contextlib.suppress(OSError):
            if not self._sniffer:
                self._sniffer = self._cleanup.enter_context(contextlib.closing(Sniffer(self.cookie)))
        return bool(self._sniffer)

    def _pair(self, probe: Probe) -> Pair:
        return (probe.server, probe.client) if self._on_server else (probe.client, probe.server)

    def _tally(self, data: bytes) -> tuple[int, _Tally] | None:
        if len(data) < _BODY.size or self._received >= 2 * MAX_PACKETS:
            return None
        _, cookie, _, serial, _ = _BODY.unpack_from(data)
        if cookie != self.cookie or serial >= len(self._probes):
            return None
        self._received += 1
        self._changed.add(serial)
        return serial, self._tallies.setdefault(serial, _Tally(self._probes[serial].size))

    def _note(self, packet: Packet) -> None:
        if not (found := self._tally(packet.data)):
            return
        serial, tally = found
        if zlib.crc32(packet.data[:-4]) != int.from_bytes(packet.data[-4:]):
            tally.damaged += 1
            return
        tally.first = tally.first or packet
        tally.devices.add(packet.device)
        tally.times.append((packet.arrived_ns, packet.arrived_ns - _BODY.unpack_from(packet.data)[4]))
        if self._on_server and not self._probes[serial].broadcast:
            self._heard[self._pair(self._probes[serial])] = packet.source, packet.source_port

    def _allow(self, probe: Probe) -> None:
        near, far = pair = self._pair(probe)
        if not probe.broadcast and (
            near >= len(self._nics)
            or far >= len(self._far)
            or self._nics[near].family != self._far[far].family
        ):
            raise Failed("a probe names no pair of interfaces")
        is_possible = SMALL <= probe.size <= LARGEST and probe.tos <= 255 and probe.count >= 1
        if not is_possible or probe.count * probe.gap > _LONGEST_ROUND:
            raise Failed("a probe has an impossible size, marking or pace")
        self._packets += probe.count
        self._bytes += probe.count * probe.size
        if self._packets > MAX_PACKETS or self._bytes > _MAX_BYTES:
            raise Failed("too many probes")
        if probe.broadcast or pair not in self._proven:
            self._unproven[key := near if probe.broadcast else pair] += probe.count
            too_many = self._unproven[key] > MAX_UNPROVEN_PER_PAIR or self._unproven.total() > _MAX_UNPROVEN
            if probe.size > SMALL or too_many:
                whose = "a link" if probe.broadcast else self._far[far].address
                raise Failed(f"{whose} has not been shown to belong to the peer")

    def expect(self, probes: Sequence[Probe], proofs: Sequence[str]) -> range:
        """Admits a round, before either host sends it. Gives its serials."""
        self.trust(proofs)
        for probe in probes:
            self._allow(probe)
        self._probes += probes
        return range(len(self._probes) - len(probes), len(self._probes))

    def _sender(self, serial: int) -> Callable[[], int] | None:
        probe = self._probes[serial]
        near, far = pair = self._pair(probe)
        if near >= len(self._nics):
            return None
        nic, secret = self._nics[near], b""
        if probe.broadcast:
            if nic.hosted or nic.ip.is_loopback:
                return None
            way = Way(nic.address, nic.device, _EVERYONE[nic.ip.version], self._targets[-1][1], 0)
        else:
            target = self._proven.get(pair) or self._heard.get(pair) or self._targets[far]
            secret = self._secrets.setdefault((pair, target), secrets.token_bytes(8))
            is_free = nic.hosted or (nic.address == target[0] and not nic.is_link_local)
            # IPv6 follows the source address's route, whatever the device, unless there is no source.
            strays = (
                nic.ip.version == 6 and not is_free and self._routes[near][far].device not in (0, nic.device)
            )
            way = Way("" if strays else nic.address, 0 if is_free else nic.device, *target, probe.tos)
        send = self._port.sender(way)
        filling = _FILLING[: probe.size - HEADERS[6 if ":" in way.target else 4] - _BODY.size - 4]

        def send_one() -> int:
            body = _BODY.pack(MARKER, self._far_cookie, secret, serial, time.time_ns()) + filling
            return send(body + zlib.crc32(body).to_bytes(4))

        return send_one

    def send(self, serials: range) -> list[Sent]:
        self._port.read()
        senders = {serial: sender for serial in serials if (sender := self._sender(serial))}
        counts, errors = dict.fromkeys(serials, 0), dict.fromkeys(serials, 0)
        schedule = sorted(
            (number * self._probes[serial].gap, serial)
            for serial in senders
            for number in range(self._probes[serial].count)
        )
        began = time.monotonic()
        for due, batch in itertools.groupby(schedule, lambda entry: entry[0]):
            time.sleep(max(early := began + due - time.monotonic(), 0))
            began -= min(early + 0.002, 0)  # To catch up after a pause would make a burst.
            for _, serial in batch:
                error = senders[serial]()
                counts[serial] += not error
                errors[serial] = error or errors[serial]
        return [Sent(counts[serial], errors[serial]) for serial in serials]

    def overflows(self) -> int:
        return self._port.overflows()

    def collect(self) -> list[Arrival]:
        """Of the probes that have had news since the last call."""
        with self._port.lock:
            self._port.read()
            for data, device in self._sniffer.read() if self._sniffer else ():
                if found := self._tally(data):
                    found[1].sniffed.add(device)
            changed, self._changed = sorted(self._changed), set()
            return [self._tallies[serial].summary(serial) for serial in changed]
