"""Packet capture to a pcap file, through a TPACKET_V3 ring, whose size `rmem_max` does not limit."""

import contextlib
import ctypes
import mmap
import os
import select
import socket
import struct
import threading
from collections.abc import Collection
from typing import Self

from mrc.lab._namespace import call_libc
from mrc.lab._network import Node
from mrc.lab._packets import ALL_PROTOCOLS, SOL_PACKET, take_statistics

WHOLE_FRAMES = 262144
_NANOSECOND_PCAP, _ETHERNET = 0xA1B23C4D, 1
_ATTACH_FILTER, _RETURN, _RX_RING, _VERSION, _V3 = 26, 6, 5, 10, 2
_BLOCK, _BLOCKS, _BLOCK_TIMEOUT_MS = 1 << 19, 128, 10
_BLOCK_HEADER = struct.Struct("8xIII")  # status, frames, offset of the first
_FRAME_HEADER = struct.Struct("5I4xH26xi")  # step, seconds, ns, bytes kept, length, offset, interface
_IDLE_PROTOCOL = 0x88B5


def _map_ring(tap: socket.socket, snaplen: int) -> mmap.mmap:
    program = ctypes.create_string_buffer(struct.pack("HBBI", _RETURN, 0, 0, snaplen))
    tap.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(program)))
    tap.setsockopt(SOL_PACKET, _VERSION, _V3)
    tap.setsockopt(SOL_PACKET, _RX_RING, struct.pack("5I8x", *[_BLOCK, _BLOCKS] * 2, _BLOCK_TIMEOUT_MS))
    return mmap.mmap(tap.fileno(), _BLOCK * _BLOCKS)


def _listen(tap: socket.socket, protocol: int) -> None:
    """Bind to every interface, which `socket.bind` cannot express."""
    address = struct.pack("HH16x", socket.AF_PACKET, socket.htons(protocol))
    call_libc("bind", tap.fileno(), address, len(address))


class Capture:
    """Records both directions until `stop` or the end of its `with` block, which completes the file.

    `packets` counts the frames written, and `missed` those that came too fast to record.
    """

    def __init__(
        self, node: Node, interfaces: Collection[int], path: str | os.PathLike[str], snaplen: int
    ) -> None:
        if not 0 < snaplen <= WHOLE_FRAMES:
            raise ValueError(f"snaplen is between 1 and {WHOLE_FRAMES} bytes, not {snaplen!r}")
        self.path = path
        self.packets = self.missed = 0
        self._interfaces = interfaces
        self._failure: OSError | None = None
        self._total: int | None = None  # Frames put in the ring, known once it is shut.
        with contextlib.ExitStack() as resources:
            with node.namespace.enter():
                tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            self._tap = resources.enter_context(tap)
            self._ring = resources.enter_context(_map_ring(tap, snaplen))
            _listen(tap, ALL_PROTOCOLS)
            self._file = resources.enter_context(open(path, "wb"))
            self._file.write(struct.pack("IHH8xII", _NANOSECOND_PCAP, 2, 4, snaplen, _ETHERNET))
            self._resources = resources.pop_all()
        self._thread = threading.Thread(target=self._record, name="mrc-lab-capture", daemon=True)
        self._thread.start()
        node.network.cleanup.callback(self.stop)

    def _record(self) -> None:
        watch = select.poll()
        watch.register(self._tap, select.POLLIN)
        block = taken = 0
        while self._total is None or taken < self._total:
            is_ours, frames, first = _BLOCK_HEADER.unpack_from(self._ring, block)
            if not is_ours & 1:
                watch.poll(_BLOCK_TIMEOUT_MS)
                continue
            try:
                self._write_frames(block + first, frames)
            except OSError as error:
                self._failure = error
                return
            struct.pack_into("I", self._ring, block + 8, 0)
            block, taken = (block + _BLOCK) % len(self._ring), taken + frames

    def _write_frames(self, position: int, count: int) -> None:
        for _ in range(count):
            step, seconds, ns, kept, length, offset, interface = _FRAME_HEADER.unpack_from(
                self._ring, position
            )
            if interface in self._interfaces:
                self._file.write(struct.pack("4I", seconds, ns, kept, length))
                self._file.write(self._ring[position + offset : position + offset + kept])
                self.packets += 1
            position += step

    def stop(self) -> None:
        if self._total is not None:
            return
        with self._resources:
            _listen(self._tap, _IDLE_PROTOCOL)  # Shuts out new frames, even under a flood.
            self._total, self.missed = take_statistics(self._tap)
            self._thread.join()
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
