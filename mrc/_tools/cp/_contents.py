"""A file's extents and checksums, and the name that it has until it is whole."""

import errno
import os
import re
from collections.abc import Iterator

import xxhash

_BLOCK = 1 << 20
_ZEROS = bytes(_BLOCK)
_PARTIAL = re.compile(rb"\..*\.[0-9a-f]{16}\.mrc-part", re.DOTALL)


class Checksum:
    """Of the pieces of a file, with their places."""

    def __init__(self) -> None:
        self._state = xxhash.xxh3_128()

    def add(self, offset: int, data: bytes | memoryview) -> None:
        self._state.update(offset.to_bytes(8, "little"))
        self._state.update(data)

    def digest(self) -> bytes:
        return self._state.digest()


small_checksum = xxhash.xxh3_64_intdigest


def extents(file: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The ranges that are not holes."""
    while start < end:
        try:
            start = os.lseek(file, start, os.SEEK_DATA)
            stop = min(os.lseek(file, start, os.SEEK_HOLE), end)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        if start < stop:
            yield start, stop
        start = stop


def fingerprint(file: int, length: int) -> str:
    """Of the first `length` bytes. It reads no holes, yet is the same wherever a file system has put them."""
    checksum, done = Checksum(), 0
    for start, stop in extents(file, 0, length):
        for offset in range(max(start - start % _BLOCK, done), stop, _BLOCK):
            block = os.pread(file, min(_BLOCK, length - offset), offset)
            if not _ZEROS.startswith(block):
                checksum.add(offset, block)
            done = offset + _BLOCK
    return checksum.digest().hex()


def state_of(status: os.stat_result) -> tuple[int, ...]:
    """What differs once a file has been changed or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def identity(status: os.stat_result) -> str:
    """Names a folder on one machine, in whichever container."""
    with open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{boot.read().strip()}:{status.st_dev}:{status.st_ino}"


def partial_name(name: bytes, purpose: int = 0) -> bytes:
    return b".%b.%016x.mrc-part" % (name[:100], xxhash.xxh3_64_intdigest(name, purpose))


def is_partial(name: bytes) -> bool:
    return name.endswith(b".mrc-part") and _PARTIAL.fullmatch(name) is not None
