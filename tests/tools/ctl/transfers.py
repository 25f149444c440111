"""A connection between two lab hosts that moves checked data on request."""

import contextlib
import random
import time

import mrc

SIZE = 256 << 10
TIMEOUT = 20


class Transfers:
    def __init__(self, sender, connection, target):
        self.sender, self.connection, self._target = sender, connection, target
        self._remote = connection.region("target", timeout=TIMEOUT)
        self._random = random.Random(1)

    def planes(self):
        return self.connection.stats().planes

    def paths(self):
        return self.connection.stats().paths

    def _state(self):
        planes = [(plane.interface, plane.state, plane.bytes_sent, plane.base_rtt) for plane in self.planes()]
        return f"{planes} {[(path.state, path.sent, path.lost) for path in self.paths()]}"

    def start(self, times):
        return [self.connection.write(bytes(SIZE), self._remote) for _ in range(times)]

    def write(self, times=1):
        for _ in range(times):
            data = self._random.randbytes(SIZE)
            self.connection.write(data, self._remote).wait(timeout=TIMEOUT)
            assert self._target == data

    def write_until(self, done):
        deadline = time.monotonic() + TIMEOUT
        while not done():
            assert time.monotonic() < deadline, self._state()
            self.write()


@contextlib.contextmanager
def transfers(ctl, a, b, address):
    """From `a` to `b`, each following the file that was applied to it."""
    target = bytearray(SIZE)
    with contextlib.ExitStack() as stack:
        with b.enter():
            receiver = stack.enter_context(mrc.Endpoint(0, profile=ctl.file(b), peer_timeout=TIMEOUT))
        with a.enter():
            sender = stack.enter_context(mrc.Endpoint(profile=ctl.file(a), peer_timeout=TIMEOUT))
        receiver.register(target, name="target")
        connection = sender.connect((address, receiver.port), timeout=TIMEOUT)
        stack.enter_context(receiver.accept(timeout=TIMEOUT))
        yield Transfers(sender, connection, target)
