"""Packet capture to a pcap file."""

import os
import select
import socket
import struct
import threading
from collections.abc import Collection
from typing import Self

from mrc.lab._network import Node
from mrc.lab._packets import new_overflows, open_tap

_NANOSECOND_PCAP, _ETHERNET, _SO_TIMESTAMPNS = 0xA1B23C4D, 1, 35
_TIMESPEC = struct.Struct("ll")
WHOLE_FRAMES = 262144


class Capture:
    """Records both directions until `stop` or the end of its `with` block, which completes the file.

    `packets` counts the frames written, and `missed` those that came too fast to record.
    """

    def __init__(
        self, node: Node, names: Collection[str], path: str | os.PathLike[str], snaplen: int
    ) -> None:
        if not 0 < snaplen <= WHOLE_FRAMES:
            raise ValueError(f"snaplen is between 1 and {WHOLE_FRAMES} bytes, not {snaplen!r}")
        self.path = path
        self.packets = self.missed = 0
        self._names, self._buffer = names, memoryview(bytearray(snaplen))
        self._failure: OSError | None = None
        self._stopping = threading.Event()
        with node.namespace.enter():
            self._tap = open_tap(None)
        self._tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._tap.setblocking(False)
        node.network.cleanup.enter_context(self._tap)
        self._file = open(path, "wb")  # noqa: SIM115 - the thread closes it
        self._file.write(struct.pack("IHH8xII", _NANOSECOND_PCAP, 2, 4, snaplen, _ETHERNET))
        self._thread = threading.Thread(target=self._record, name="mrc-lab-capture", daemon=True)
        self._thread.start()
        node.network.cleanup.callback(self.stop)

    def _record(self) -> None:
        watch = select.poll()
        watch.register(self._tap, select.POLLIN)
        try:
            with self._file:
                while watch.poll(0 if (stopping := self._stopping.is_set()) else 20) or not stopping:
                    self._write_waiting()
        except OSError as error:
            self._failure = error

    def _write_waiting(self) -> None:
        room = socket.CMSG_SPACE(_TIMESPEC.size)
        while True:
            try:
                length, notes, _, (name, *_) = self._tap.recvmsg_into([self._buffer], room, socket.MSG_TRUNC)
            except BlockingIOError:
                return
            if name in self._names:
                frame = self._buffer[:length]
                self._file.write(struct.pack("IIII", *_TIMESPEC.unpack(notes[0][2]), len(frame), length))
                self._file.write(frame)
                self.packets += 1

    def stop(self) -> None:
        if self._stopping.is_set():
            return
        # Rebinding to an idle protocol shuts out new frames, so the thread ends even under a flood.
        self._tap.bind(("lo", 0x88B5))
        self._stopping.set()
        self._thread.join()
        self.missed = new_overflows(self._tap)
        self._tap.close()
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
