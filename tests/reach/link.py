"""A connection between two lab hosts, and checked traffic of every kind over it."""

import contextlib
import os
import random
import time
from pathlib import Path

import mrc
from tests.reach.setups import PORT

PATIENCE = float(os.environ.get("REACH_PATIENCE", 10))  # seconds for each step
SIZE = 192 << 10
SHARE = 48 << 10  # A device that moves this much in one exchange carries data, and not only probes.


def device_bytes(host):
    """(received, sent) for each device, by the kernel's count."""
    with host.enter():
        rows = [line.split() for line in Path("/proc/thread-self/net/dev").read_text().splitlines()[2:]]
    return {row[0].rstrip(":"): (int(row[1]), int(row[9])) for row in rows}


class _Side:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.written, self.readable, self.read = (bytearray(SIZE) for _ in range(3))
        endpoint.register(self.written, name="written")
        endpoint.register(self.readable, name="readable", access="r")

    def attach(self, connection, patience):
        self.connection = connection
        self.remote = {name: connection.region(name, patience) for name in ("written", "readable")}


class _Exchange:
    def __init__(self, checks, patience):
        self._checks, self._patience = checks, patience

    def done(self):
        return all(transfer.done() for _, transfer, *_ in self._checks)

    def finish(self):
        deadline = time.monotonic() + self._patience
        for what, transfer, expected, buffer in self._checks:
            try:
                result = transfer.wait(max(deadline - time.monotonic(), 0.01))
            except TimeoutError:
                raise TimeoutError(f"{what} is not done after {self._patience} s") from None
            assert (result if buffer is None else buffer) == expected, f"{what} has the wrong bytes"


class Link(contextlib.ExitStack):
    """`client` on host `a` dials `server` on host `b`. `near` and `far` are their ends of the connection."""

    def __init__(self, a, b, patience=PATIENCE):
        super().__init__()
        self.a, self.b, self.patience = a, b, patience
        self._random = random.Random(1)

    def connect(self, address, *, client=None, server=None):
        """`address` may be a function of the listening endpoint."""
        with self.b.enter():
            self.server = self.enter_context(mrc.Endpoint(**{"port": PORT, **(server or {})}))
        with self.a.enter():
            self.client = self.enter_context(mrc.Endpoint(**(client or {})))
            self._sides = _Side(self.client), _Side(self.server)
            self.near = self.client.connect(
                address(self.server) if callable(address) else address, self.patience
            )
        self.callback(self.near.abort)  # Closing would wait for faults that are still in force.
        self.far = self.server.accept(self.patience)
        self.callback(self.far.abort)
        for side, connection in zip(self._sides, (self.near, self.far), strict=True):
            side.attach(connection, self.patience)
        return self

    def begin(self, senders="ab"):
        """Each sender posts a write, a read and two messages."""
        checks = []
        for name, own, other in zip("ab", self._sides, reversed(self._sides), strict=True):
            if name in senders:
                checks += [(f"{name}'s {what}", *rest) for what, *rest in self._post(own, other)]
        return _Exchange(checks, self.patience)

    def _post(self, own, other):
        data, other.readable[:] = self._random.randbytes(SIZE), self._random.randbytes(SIZE)
        yield "write", own.connection.write(data, own.remote["written"]), data, other.written
        yield "read", own.connection.read(own.remote["readable"], own.read), bytes(other.readable), own.read
        for message in data[:100], data[-70_000:]:  # delivered at once, and only to a receive
            yield "receive", other.connection.recv(), message, None
            yield "send", own.connection.send(message), None, None

    def exchange(self, senders="ab"):
        """Returns the (host, device, "inbound" or "outbound") that carried data."""
        hosts = {"a": self.a, "b": self.b}
        before = {name: device_bytes(host) for name, host in hosts.items()}
        self.begin(senders).finish()
        return {
            (name, device, direction)
            for name, host in hosts.items()
            for device, counts in device_bytes(host).items()
            for direction, start, end in zip(
                ("inbound", "outbound"), before[name].get(device, (0, 0)), counts, strict=True
            )
            if end - start >= SHARE
        }

    def exchange_until(self, is_enough):
        """Until `is_enough` of all that has carried data, or patience ends. Returns all that has."""
        carried, pause, deadline = self.exchange(), 0.005, time.monotonic() + self.patience
        while not is_enough(carried) and time.monotonic() < deadline:
            time.sleep(pause)
            carried |= self.exchange()
            pause = min(1.5 * pause, 0.25)
        return carried

    def assert_sent_by(self, *devices):
        """Each of these devices of `a` comes to send data."""
        wanted = {("a", device, "outbound") for device in devices}
        assert not wanted - self.exchange_until(wanted.issubset), self.planes()

    def assert_survives(self, fault):
        """Exchanges go on until `fault`, which is in force, has stopped a packet, and after that."""
        self.exchange_until(lambda _: fault.packets)
        assert fault.packets
        self.exchange()

    def planes(self):
        return "; ".join(f"{p.interface} {p.local} -> {p.remote} {p.state}" for p in self.near.stats().planes)
