"""TCP and TLS 1.3 with both loops in C, and each end pinned to a CPU of its own."""

import ctypes
import functools
import os
import socket
from ctypes import c_bool, c_double, c_int, c_size_t, c_void_p
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.case import RunFailed
from benchmarks.placement import two_cpus
from benchmarks.programs import HERE, build
from benchmarks.tcp import Tcp, in_background
from benchmarks.traffic import Flow, Pump

_MOST_MESSAGES = 1 << 24  # In one run. Only the pages that are used take memory.


@functools.cache
def _library(tls: bool) -> ctypes.CDLL:
    name, flags = ("tls.so", ["-DTLS", "-lssl", "-lcrypto"]) if tls else ("tcp.so", [])
    library = ctypes.CDLL(str(build(name, [HERE / "c_tcp.c"], ["-shared", "-fPIC", *flags])))
    library.stream_open.argtypes = c_int, c_bool, c_void_p, c_size_t, c_size_t
    library.stream_open.restype = c_void_p
    library.stream_receive.argtypes = (c_void_p,)
    library.stream_send.argtypes = c_void_p, c_size_t, c_double, c_void_p, c_size_t
    library.stream_send.restype = c_size_t
    return library


@dataclass(frozen=True)
class CTcp(Tcp):
    """For one client, and a workload that drains."""

    tls: bool = False

    def prepare(self, flow: Flow) -> None:
        assert len(flow.clients) == 1 and flow.workload.drain
        super().prepare(flow)
        _library(self.tls)

    def _open(self, stream: socket.socket, flow: Flow, memory: memoryview, *, serving: bool) -> int:
        # The two CPUs whose distance is probed.
        os.sched_setaffinity(0, {two_cpus()[serving]})
        address = np.frombuffer(memory, np.uint8).ctypes.data
        opened = _library(self.tls).stream_open(
            stream.detach(), serving, address, len(memory), flow.workload.size
        )
        if not opened:
            raise RunFailed("the TLS handshake failed")
        return int(opened)

    def serve(self, flow: Flow, memory: memoryview) -> None:
        listener = self._socket()
        listener.bind(("", flow.port))
        listener.listen()

        def receive() -> None:
            _library(self.tls).stream_receive(self._open(listener.accept()[0], flow, memory, serving=True))

        in_background(receive)

    def start(self, flow: Flow, memory: memoryview) -> Pump:
        stream = self._socket()
        stream.connect((flow.server.ipv4, flow.port))
        opened = self._open(stream, flow, memory, serving=False)

        def run(deadline: float) -> NDArray[np.float64]:
            times = np.empty(_MOST_MESSAGES)
            count = _library(self.tls).stream_send(
                opened, flow.workload.depth, deadline, times.ctypes.data, len(times)
            )
            if not count:
                raise RunFailed("the stream broke")
            return times[:count]

        return Pump(run)
