"""Two connected endpoints on lab hosts, and writes between them that are checked byte for byte."""

import contextlib
import time

import numpy as np

import mrc
from tests.needs import need_tools

PORT = 4971
MIB = 1 << 20
PATIENCE = 20


class Pair(contextlib.ExitStack):
    """`sender`, on the `client` endpoint of host `a`, writes to the `server` endpoint of host `b`."""

    def __init__(self, a, b):
        super().__init__()
        self.a, self.b = a, b

    def connect(self, *, family="ipv4", address=None, size=4 * MIB, client=None, server=None):
        with self.b.enter():
            self.server = self.enter_context(mrc.Endpoint(**{"port": PORT, **(server or {})}))
        with self.a.enter():
            self.client = self.enter_context(mrc.Endpoint(**(client or {})))
        self.source = np.random.default_rng(1).integers(1 << 63, size=size // 8, dtype=np.uint64)
        self.target = np.zeros_like(self.source)
        self.region = self.server.register(self.target, name="target")
        address = address or (getattr(self.b, family), self.server.port)
        self.sender = self.client.connect(address, timeout=PATIENCE)
        self.callback(self.sender.abort)  # Closing would wait for faults that a test leaves in force.
        self.receiver = self.server.accept(timeout=PATIENCE)
        self.callback(self.receiver.abort)
        self.remote = self.sender.region("target", timeout=PATIENCE)
        return self

    @contextlib.contextmanager
    def writing(self):
        """A write, of data that no earlier one had, is under way when the block starts and whole after it."""
        self.source += np.uint64(0x0101010101010101)
        transfer = self.sender.write(self.source, self.remote)
        yield transfer
        transfer.wait(timeout=PATIENCE)
        assert np.array_equal(self.source, self.target)

    def write(self, times=1):
        for _ in range(times):
            with self.writing():
                pass

    def write_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.sender.stats().planes
            self.write()

    def planes(self):
        return {plane.interface: plane for plane in self.sender.stats().planes}

    def planes_up(self):
        return {name for name, plane in self.planes().items() if plane.state == "up"}

    def share_of_a_write(self, parts=None):
        """How much of one write each of `parts` sends, by the kernel's count. The default is a's NICs."""
        parts = parts or self.a.nics
        before = [part.counters().tx_bytes for part in parts]
        self.write()
        after = [part.counters().tx_bytes for part in parts]
        return [(end - start) / self.source.nbytes for start, end in zip(before, after, strict=True)]

    def write_until_spread(self, parts=None):
        """Until each part carries at least a third of an equal share."""
        self.write_until(lambda: min(shares := self.share_of_a_write(parts)) > 1 / 3 / len(shares))


def configure(host, *commands):
    need_tools("ip")
    host.run(["ip", "-batch", "-"], input="\n".join(commands), check=True)


def add_firewall(host, hook, *rules, kind="filter"):
    """Returns a function that reads the counter that the rules call `seen`."""
    need_tools("nft")
    chain = f"chain {hook} {{ type {kind} hook {hook} priority 0; {'; '.join(rules)}; }}"
    host.run(["nft", "-f", "-"], input=f"table inet test {{ counter seen {{ }}\n{chain}\n}}", check=True)
    listing = ["nft", "list", "counter", "inet", "test", "seen"]
    return lambda: int(host.run(listing, check=True).stdout.split("packets")[1].split()[0])
