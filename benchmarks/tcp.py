"""The TCP peers. The receiver acknowledges each message with a byte once it is in place."""

import socket
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue

from benchmarks.case import RunFailed, Unavailable
from benchmarks.traffic import KIB, Channel, Flow, Transport, Workload
from mrc.lab import Host

_SOL_MPTCP, _MPTCP_INFO = 284, 1
_SMALL = 64 * KIB


def in_background(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _read(stream: socket.socket, most: int) -> bytes:
    if data := stream.recv(most):
        return data
    raise ConnectionError("the peer closed the stream")


def _receive_small(stream: socket.socket, memory: memoryview, size: int) -> None:
    """Takes whatever has arrived in one read, and acknowledges it in one send."""
    position = 0
    while count := stream.recv_into(memory[position:]):
        if whole := (position + count) // size - position // size:
            stream.sendall(bytes(whole))
        position = (position + count) % len(memory)


def _receive_parts(stream: socket.socket, parts: list[memoryview]) -> None:
    while True:
        for part in parts:
            while part:
                if not (count := stream.recv_into(part, 0, socket.MSG_WAITALL)):
                    return
                part = part[count:]
            stream.sendall(b"\0")


def _stripe(memory: memoryview, workload: Workload, number: int, count: int) -> dict[int, memoryview]:
    """One stream's part of each message, by the message's offset."""
    first, end = workload.size * number // count, workload.size * (number + 1) // count
    return {offset: memory[offset + first : offset + end] for offset in workload.offsets}


def _inline(stream: socket.socket, memory: memoryview, size: int) -> Channel:
    acknowledged = 0

    def wait(_: None) -> None:
        nonlocal acknowledged
        acknowledged = (acknowledged or len(_read(stream, 4096))) - 1

    return Channel(lambda offset: stream.sendall(memory[offset : offset + size]), wait)


def _threaded(streams: list[socket.socket], memory: memoryview, workload: Workload) -> Channel:
    """A thread sends on each stream, so that a full one holds up neither the others nor the timing."""
    queues: list[SimpleQueue[int]] = [SimpleQueue() for _ in streams]

    def send(number: int) -> None:
        parts = _stripe(memory, workload, number, len(streams))
        while True:
            streams[number].sendall(parts[queues[number].get()])

    def post(offset: int) -> None:
        for queue in queues:
            queue.put(offset)

    for number in range(len(streams)):
        in_background(send, number)
    return Channel(post, lambda _: [_read(stream, 1) for stream in streams])


@dataclass(frozen=True)
class Tcp(Transport):
    """One stream on plane 0 or, if `striped`, one per plane that carries an equal part of each message."""

    congestion: str
    striped: bool = False
    protocol = socket.IPPROTO_TCP

    def _socket(self) -> socket.socket:
        stream = socket.socket(proto=self.protocol)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, self.congestion.encode())
        return stream

    def _addresses(self, flow: Flow) -> list[str]:
        return [nic.ipv4 for nic in flow.server.nics] if self.striped else [flow.server.ipv4]

    def prepare(self, flow: Flow) -> None:
        try:
            with flow.server.enter():
                self._socket().close()
        except OSError as error:
            kind = f"{type(self).__name__.upper()} with {self.congestion}"
            raise Unavailable(f"the kernel refuses {kind}: {error.strerror}") from error

    def serve(self, flow: Flow, memory: memoryview) -> None:
        listener, addresses = self._socket(), self._addresses(flow)
        listener.bind(("", flow.port))
        listener.listen(128)

        def receive(stream: socket.socket) -> None:
            try:
                stream.sendall(_read(stream, 1))
                if flow.workload.size < _SMALL and not self.striped:
                    _receive_small(stream, memory, flow.workload.size)
                else:
                    number = addresses.index(stream.getsockname()[0])
                    _receive_parts(stream, [*_stripe(memory, flow.workload, number, len(addresses)).values()])
            except ConnectionError:
                stream.close()  # The client has finished, or reports the failure itself.

        def accept() -> None:
            while True:
                in_background(receive, listener.accept()[0])

        in_background(accept)

    def _dial(self, flow: Flow, address: str) -> socket.socket:
        stream = self._socket()
        stream.connect((address, flow.port))
        stream.sendall(b"\0")
        _read(stream, 1)
        return stream

    def connect(self, flow: Flow, memory: memoryview) -> Channel:
        streams, workload = [self._dial(flow, address) for address in self._addresses(flow)], flow.workload
        if len(streams) == 1 and (workload.drain or workload.depth == 1):
            return _inline(streams[0], memory, workload.size)
        return _threaded(streams, memory, workload)


def run_ip(host: Host, commands: list[str]) -> None:
    try:
        done = host.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n")
    except FileNotFoundError:
        raise Unavailable("ip, from iproute2, is not on PATH") from None
    if done.returncode != 0:
        raise Unavailable(f"ip refused {commands[0]!r} or what follows it: {done.stderr}")


@dataclass(frozen=True)
class Mptcp(Tcp):
    """One subflow on each plane, with the kernel's own path manager and scheduler."""

    protocol = socket.IPPROTO_MPTCP

    def prepare(self, flow: Flow) -> None:
        super().prepare(flow)
        limits = ["mptcp limits set subflows 8 add_addr_accepted 8"]
        offers = [f"mptcp endpoint add {nic.ipv4} dev {nic.interface} signal" for nic in flow.server.nics[1:]]
        run_ip(flow.server, limits + offers)
        for client in flow.clients:
            run_ip(client, limits)

    def _dial(self, flow: Flow, address: str) -> socket.socket:
        stream, deadline = super()._dial(flow, address), time.monotonic() + 5
        while (
            struct.unpack("B", stream.getsockopt(_SOL_MPTCP, _MPTCP_INFO, 1))[0] < len(flow.server.nics) - 1
        ):
            if time.monotonic() > deadline:
                raise RunFailed("MPTCP did not open a subflow on every plane")
            time.sleep(0.005)
        return stream
