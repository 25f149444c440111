"""What client and server say to each other, in order: Request, Ready, a Join per stream, Start, Results."""

from dataclasses import dataclass

from mrc._tools.perf._pattern import WORKING_SET, pattern_size

MAX_STREAMS = 64
MAX_DEPTH = 4096
MAX_PATHS = 512
MAX_BURST = 63
_MAX_SLOTS = 65536
_SETUP_SECONDS, _SLOWEST_ALLOCATION = 10, 100e6


@dataclass(frozen=True)
class Plan:
    """A test. It lasts `seconds`, or if that is 0, for `amount` bytes each way or round trips."""

    seconds: float = 10.0
    amount: int = 0
    length: int = 1 << 20
    parallel: int = 1
    depth: int = 16
    forward: bool = True
    reverse: bool = False
    latency: bool = False
    verify: bool = False
    tcp: bool = False
    congestion: str = ""
    paths: int = 0  # 0 leaves this and `burst` to each end
    burst: int = 0
    seed: int = 0

    def is_sound(self) -> bool:
        return (
            bool(self.seconds) != bool(self.amount)
            and self.length >= 1
            and 1 <= self.parallel <= MAX_STREAMS
            and 1 <= self.depth <= MAX_DEPTH
            and self.paths <= MAX_PATHS
            and self.burst <= MAX_BURST
            and (self.forward or self.reverse)
            and not (self.latency and (self.reverse or self.parallel > 1))
        )

    @property
    def sets_server_spraying(self) -> bool:
        return bool(self.paths or self.burst) and (self.reverse or self.latency)

    @property
    def directions(self) -> list[bool]:
        """For each direction in use, whether it runs from the server to the client."""
        return [False] * self.forward + [True] * self.reverse

    @property
    def streams(self) -> list[bool]:
        """The same for each stream."""
        return [reverse for reverse in self.directions for _ in range(self.parallel)]

    @property
    def slots(self) -> int:
        """Messages that a stream's target holds. Two let one be checked while the next arrives."""
        if self.latency:
            return 1
        return min(max(WORKING_SET // self.parallel // self.length, 1 + self.verify), _MAX_SLOTS)

    def share(self, stream: int) -> int:
        return self.amount // self.parallel + (stream % self.parallel < self.amount % self.parallel)

    def receives(self, stream: int, on_server: bool) -> bool:
        return self.latency or self.streams[stream] != on_server

    def needs_pattern(self, on_server: bool) -> bool:
        if self.latency:
            return not on_server
        return self.verify or on_server in self.directions

    def memory(self, on_server: bool) -> int:
        targets = sum(self.receives(stream, on_server) for stream in range(len(self.streams)))
        return targets * self.slots * self.length + self.needs_pattern(on_server) * pattern_size(self.length)

    @property
    def setup_seconds(self) -> float:
        """How long one end waits for the other to get ready."""
        return _SETUP_SECONDS + max(self.memory(False), self.memory(True)) / _SLOWEST_ALLOCATION


@dataclass(frozen=True)
class Request:
    """`dialled` is the server's address that the client used."""

    plan: Plan
    dialled: str


@dataclass(frozen=True)
class Offer:
    """Before Ready, if the server is to spray as the client asks: only another endpoint can do that."""

    port: int


@dataclass(frozen=True)
class Answer:
    reachable: bool


@dataclass(frozen=True)
class Ready:
    """Where the streams connect, and each one's region token if the server receives on it.

    A `port` of 0 is the one that was dialled, whose number a translator may have changed.
    """

    cookie: str
    port: int
    tokens: list[str]


@dataclass(frozen=True)
class Join:
    cookie: str
    stream: int
    token: str


@dataclass(frozen=True)
class Start:
    pass


@dataclass(frozen=True)
class PlaneCount:
    """One stream's or one direction's use of a plane, as one end sees it."""

    interface: str
    local: str
    remote: str
    state: str
    payload: int
    rtt: float
    nbytes: int
    packets: int
    retransmits: int


@dataclass(frozen=True)
class StreamCount:
    """`nbytes` is what the receiver has placed, at either end: whole messages once the stream is over."""

    nbytes: int
    messages: int
    verified: int
    seconds: float
    longest_pause: float
    packets: int
    retransmits: int


@dataclass(frozen=True)
class Result:
    """One end's totals. `planes` has a list for each direction."""

    streams: list[StreamCount]
    planes: list[list[PlaneCount]]
    seconds: float
    user_seconds: float
    system_seconds: float
    error: str
    cut_short: bool = False  # It ended on time, in the middle of its messages.
