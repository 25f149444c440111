"""What a simulated network is made of. Times are seconds, rates bits per second and sizes bytes."""

import math
from dataclasses import dataclass, replace
from typing import Any

from mrc._tools.sim._core import ffi, lib

ROUTINGS = {"ecmp": lib.MRC_SIM_ECMP, "source": lib.MRC_SIM_SOURCE_ROUTES, "pinned": lib.MRC_SIM_PINNED}
MAX_SECONDS = 3600
RATES = (1e5, 1e13)
_UDP_AND_MRC_HEADERS = 28 + 36
_MAX_QUEUE = 1 << 31


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low:,.12g} to {high:,.12g}, not {value:,.12g}")


@dataclass(frozen=True)
class Network:
    """Identical planes of one or two tiers. csrc/sim/sim.h explains the fields."""

    hosts: int
    planes: int
    rate: float
    link_delay: float
    hosts_per_leaf: int
    spines: int
    queue: int
    nic_queue: int
    frame_overhead: int
    nic_rate: float | None = None  # None is `rate`, here and in the next
    uplink_rate: float | None = None
    mtu: int = 9000
    routing: str = "ecmp"
    bucket: int = 0
    ecn: tuple[int, int] | None = None
    ecn_last_hop: bool = True
    trim: bool = False
    wake: float = 0  # a host looks between one and two times this long after a packet arrives
    paths: int = 128
    burst: int | None = None  # None leaves the library's default, here and below
    receive_buffer: int | None = None
    target_delay: float | None = None
    queue_target: float | None = None  # the target delay alone, on hosts with the usual noise
    initial_window: int | None = None
    rate_is_known: bool = False

    def __post_init__(self) -> None:
        check_range("hosts", self.hosts, 2, lib.MRC_SIM_MAX_HOSTS)
        check_range("planes", self.planes, 1, lib.MRC_MAX_PLANES)
        check_range("hosts per leaf", self.hosts_per_leaf, 1, lib.MRC_SIM_MAX_HOSTS)
        check_range("spines", self.spines, int(self.leaves > 1), 4096)
        check_range("paths", self.paths, self.planes, lib.MRC_MAX_PATHS)
        check_range("the rate in b/s", self.rate, *RATES)
        check_range("the link delay in seconds", self.link_delay, 0, 1)
        check_range("the MTU", self.mtu, 576, 65535)
        check_range("the burst", 1 if self.burst is None else self.burst, 1, lib.MRC_MAX_BURST)
        check_range("the queue in bytes", self.queue, self.frame, _MAX_QUEUE)

    @property
    def leaves(self) -> int:
        return math.ceil(self.hosts / self.hosts_per_leaf)

    @property
    def payload(self) -> int:
        return next(size for size in (4096, 2048, 1024, 512) if size + _UDP_AND_MRC_HEADERS <= self.mtu)

    @property
    def frame(self) -> int:
        return self.payload + _UDP_AND_MRC_HEADERS + self.frame_overhead

    @property
    def link_goodput(self) -> float:
        """The most payload that one link carries."""
        return self.rate * self.payload / self.frame

    def round_trip(self, links: int, payload: int | None = None) -> float:
        """Of one packet and its acknowledgement, through empty queues."""
        frame = self.frame - self.payload + min(self.payload, self.payload if payload is None else payload)
        return links * (2 * self.link_delay + frame * 8 / self.rate)

    def leaf_of(self, host: int) -> int:
        return host // self.hosts_per_leaf

    @property
    def hop_rates(self) -> list[int]:
        uplink = self.uplink_rate or self.rate
        return [round(rate) for rate in (self.nic_rate or self.rate, uplink, uplink, self.rate)]

    def to_c(self, seed: int) -> Any:
        config = ffi.new("struct mrc_sim_config *")
        for name in ("hosts", "hosts_per_leaf", "planes", "mtu", "frame_overhead", "bucket", "queue", "trim"):
            setattr(config, name, getattr(self, name))
        config.seed = seed % (1 << 64)
        config.spines = self.spines if self.leaves > 1 else 0
        config.routing = ROUTINGS[self.routing]
        config.rates = self.hop_rates
        config.link_delay_ns = nanoseconds(self.link_delay)
        config.priority_queue = self.queue if self.trim else 0
        config.ecn_from, config.ecn_to = self.ecn or (0, 0)
        config.ecn_last_hop = self.ecn_last_hop
        config.nic_queue = self.nic_queue
        config.wake_ns = config.wake_jitter_ns = nanoseconds(self.wake)
        config.coalesce = self.wake > 0
        self._configure_engine(ffi.addressof(config, "engine"))
        return config

    def _configure_engine(self, engine: Any) -> None:
        lib.mrc_config_defaults(engine)
        engine.paths, engine.ev_count = self.paths, self.paths + self.paths // 4
        engine.burst = self.burst or engine.burst
        engine.receive_buffer = self.receive_buffer or 0
        congestion = engine.congestion
        if self.target_delay:
            # Simulated hosts are as prompt as the target implies.
            congestion.target_delay_ns = engine.granularity_ns = nanoseconds(self.target_delay)
        if self.queue_target:
            congestion.target_delay_ns = nanoseconds(self.queue_target)
        if self.initial_window:
            congestion.initial_window = self.initial_window
            congestion.max_window = max(congestion.max_window, self.initial_window)
        if self.rate_is_known:
            congestion.link_rate = round(self.rate)


def cluster(
    hosts: int,
    *,
    planes: int = 8,
    rate: float = 100e9,
    link_delay: float = 1e-6,
    hosts_per_leaf: int | None = None,
    spines: int | None = None,
    queue: int | None = None,
    ecn: bool = True,
    trim: bool = True,
    routing: str = "ecmp",
    paths: int = 128,
    burst: int = 1,
    mtu: int = 9000,
) -> Network:
    """NICs that run the protocol with no delay of their own, on switches set up as Ultra Ethernet advises.

    By default the network is square, with about as many leaves as hosts under each, and has full bisection.
    """
    if hosts_per_leaf is None:
        hosts_per_leaf = math.isqrt(max(hosts - 1, 0)) + 1
    bare = Network(
        hosts=hosts,
        planes=planes,
        rate=rate,
        link_delay=link_delay,
        hosts_per_leaf=hosts_per_leaf,
        spines=hosts_per_leaf if spines is None else spines,
        queue=_MAX_QUEUE,
        nic_queue=0,
        frame_overhead=38,  # Ethernet's header, checksum, preamble and gap
        mtu=mtu,
        routing=routing,
        ecn_last_hop=True,
        trim=trim,
        paths=paths,
        burst=burst,
        rate_is_known=True,
    )
    round_trip = bare.round_trip(4)
    product = min(round(rate * round_trip / 8), _MAX_QUEUE // 4)
    if queue is None:
        queue = product if trim else 4 * product
    marking = min(product, queue)
    return replace(
        bare,
        queue=queue,
        nic_queue=product,
        ecn=(marking // 5, marking * 4 // 5) if ecn else None,
        target_delay=round_trip * (0.75 if trim else 1),
        initial_window=product * 3 // 2,
    )


def reference(hosts: int = 2, **changes: Any) -> Network:
    """A model of `Lab.reference()`: token buckets on the bridges' ports, and processes on sockets."""
    network = Network(
        hosts=hosts,
        planes=4,
        rate=500e6,
        link_delay=2e-6,
        hosts_per_leaf=hosts,
        spines=0,
        queue=512_000,
        nic_queue=1 << 22,
        frame_overhead=14,
        # Between two hosts a NIC is not shaped. This is a quarter of what one core sends.
        nic_rate=4e9 if hosts == 2 else None,
        bucket=128 << 10,
        wake=25e-6,
        receive_buffer=4 << 20,
    )
    return replace(network, **changes)
