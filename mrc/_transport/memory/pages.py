"""Asks the kernel whether memory from outside the heap can be touched without SIGSEGV or SIGBUS."""

import contextlib
import ctypes
import errno
import mmap
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from mrc._transport.native import check, lib

_POPULATE_READ, _POPULATE_WRITE = 22, 23  # madvise, since Linux 5.14; EINVAL before, and for device memory
_KEEP_SIZE = 1  # fallocate
_SMALL = 16 << 20  # up to here, faulting a transfer's pages in costs less than reading /proc/self/maps
_MAX_REMEMBERED = 256  # ranges for each owner

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
_libc.fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64
_checked: dict[int, set[tuple[int, int, bool]]] = {}  # by the id of a living owner


class _Mapping(NamedTuple):
    """The part of a line of /proc/self/maps that lies in a buffer."""

    start: int
    end: int
    permissions: str
    offset: int
    device: str
    inode: int
    path: str

    @property
    def size(self) -> int:
        return self.end - self.start


def check_pages(owner: object, start: int, size: int, writable: bool, lasting: bool) -> None:
    """Raises unless the range can be read, and written if `writable`. Reserves its space in a file."""
    check(lib.mrc_catch_bus_errors())  # no check can stop another process from truncating the file later
    end = start + size
    span, checked = (start, end, writable), _checked.get(id(owner))
    # A pool is pinned whole for every few blocks that move. Since the last time, its file may have shrunk.
    if (
        not lasting
        and checked
        and span in checked
        and _populate(end - 1, end, _POPULATE_READ) != errno.EFAULT
    ):
        return
    if lasting or size > _SMALL or _populate(start, end, _POPULATE_WRITE if writable else _POPULATE_READ):
        _check_mappings(start, end, writable)
    if checked is None:
        with contextlib.suppress(TypeError):  # an owner without weak references is checked every time
            weakref.finalize(owner, _checked.pop, id(owner), None).atexit = False
            _checked[id(owner)] = {span}
    else:
        if len(checked) >= _MAX_REMEMBERED:
            checked.clear()
        checked.add(span)


def _populate(start: int, end: int, advice: int) -> int:
    """Faults the pages in. Returns an errno: EFAULT where touching one would have raised SIGBUS."""
    start -= start % mmap.PAGESIZE
    return ctypes.get_errno() if _libc.madvise(start, end - start, advice) else 0


def mappings(start: int, end: int) -> Iterator[_Mapping]:
    with open("/proc/self/maps", "rb") as lines:
        for line in lines:
            low, high = (int(bound, 16) for bound in line[: line.index(b" ")].split(b"-"))
            if high <= start:
                continue
            if low > start:
                break
            _, permissions, offset, device, inode, *path = os.fsdecode(line[:-1]).split(maxsplit=5)
            device = ":".join(str(int(number, 16)) for number in device.split(":"))
            at = int(offset, 16) + start - low
            yield _Mapping(start, min(high, end), permissions, at, device, int(inode), "".join(path))
            if high >= end:
                return
            start = high
    raise ValueError("the buffer's memory is not mapped; its owner has been closed or freed")


def _check_mappings(start: int, end: int, writable: bool) -> None:
    for mapping in list(mappings(start, end)):
        if "r" not in mapping.permissions:
            raise ValueError("the buffer's memory is mapped without permission to read it")
        if writable and "w" not in mapping.permissions:
            raise ValueError("the buffer's memory is mapped read-only, but data would be written into it")
        if mapping.inode:
            _check_file(mapping, writable)


def _check_file(mapping: _Mapping, writable: bool) -> None:
    files = _open_files(mapping)
    if any(S_ISREG(file.st_mode) and file.st_size < mapping.offset + mapping.size for file in files.values()):
        raise ValueError(f"the buffer is mapped past the end of {mapping.path!r}")
    in_memory = _is_in_memory(mapping.device)  # where even reading a hole takes a page
    if in_memory or (writable and "s" in mapping.permissions):
        _reserve(mapping, files)
    # There may be no descriptor to ask. On a disk, only the last page is read and none is dirtied.
    error = _populate(mapping.start if in_memory else mapping.end - 1, mapping.end, _POPULATE_READ)
    if error == errno.ENOMEM:
        raise MemoryError(f"there is no memory for the pages of {mapping.path!r}")
    if error == errno.EFAULT and in_memory:
        raise _no_space(mapping, "" if files else ", or the file is shorter than its mapping")
    if error == errno.EFAULT:
        raise ValueError(f"the buffer is mapped past the end of {mapping.path!r}, or that cannot be read")


def _is_in_memory(device: str) -> bool:
    mounts = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return any(
        mount[2] == device.encode() and mount[mount.index(b"-") + 1] in (b"tmpfs", b"hugetlbfs")
        for mount in mounts
    )


def _open_files(mapping: _Mapping) -> dict[int, os.stat_result]:
    """The descriptors that this process has on the file, as every `mmap` has.

    Opening and closing another would release the process's locks on the file.
    """
    files = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # closed meanwhile
            if os.readlink(f"/proc/self/fd/{name}") == mapping.path:
                files[int(name)] = os.fstat(int(name))
    return {descriptor: file for descriptor, file in files.items() if file.st_ino == mapping.inode}


def _reserve(mapping: _Mapping, files: dict[int, os.stat_result]) -> None:
    """Gives the holes of a sparse file their blocks, where its file system has a size and can."""
    for descriptor, file in files.items():
        allocated, disk = file.st_blocks * 512, os.fstatvfs(descriptor)
        if allocated >= file.st_size or not disk.f_blocks:
            return
        if mapping.size - allocated > disk.f_bfree * disk.f_frsize:  # trying would fill the file system
            raise _no_space(mapping)
        error = errno.EINTR
        while error == errno.EINTR:
            failed = _libc.fallocate(descriptor, _KEEP_SIZE, mapping.offset, mapping.size)
            error = ctypes.get_errno() if failed else 0
        if error in (errno.ENOSPC, errno.EDQUOT):
            raise _no_space(mapping)
        if error != errno.EBADF:  # which one open only for reading gives
            return


def _no_space(mapping: _Mapping, alternative: str = "") -> OSError:
    message = f"the file system has no room for the buffer's {mapping.size} bytes"
    return OSError(errno.ENOSPC, message + alternative, mapping.path)
