"""One file at the destination: what is there already, and its new contents until they are whole."""

import errno
import fcntl
import os
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from mrc._tools.cp._contents import Checksum, fingerprint, partial_name, small_checksum, state_of
from mrc._tools.cp._wire import FRAME, Entry, Kind

_EXISTING = os.O_NOFOLLOW | os.O_NONBLOCK
_NEW = os.O_RDWR | os.O_CREAT | os.O_EXCL
_SPOILT = "arrived with a wrong checksum"
_LOCK_PATIENCE = 15.0  # longer than the far end of a killed copy takes to notice


class Basis(NamedTuple):
    """What need not be sent, if the fingerprints agree."""

    length: int = 0
    whole: bool = False  # it is the file itself, not a partial one
    state: tuple[int, ...] = ()
    replaces: bool = False  # something has the name
    fingerprint: str = ""


def _status(folder: int, name: bytes) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _is_ours(status: os.stat_result) -> bool:
    """In a shared folder, anybody may have put something under a partial file's name."""
    usable = stat.S_ISREG(status.st_mode) and status.st_mode & 0o600 == 0o600
    return usable and status.st_nlink == 1 and status.st_uid == os.geteuid()


def find_basis(folder: int, name: bytes, entry: Entry) -> Basis:
    old = _status(folder, name)
    if old and not (stat.S_ISREG(old.st_mode) or stat.S_ISLNK(old.st_mode)):
        raise OSError("is a folder or a special file, and is not replaced")
    if entry.kind != Kind.FILE:
        return Basis()
    partial = _status(folder, partial_name(name))
    if partial and _is_ours(partial) and partial.st_size <= entry.size:
        return Basis(partial.st_size, False, state_of(partial), bool(old))
    # In seconds, as some file systems keep no more.
    if (
        old
        and stat.S_ISREG(old.st_mode)
        and (old.st_size, old[stat.ST_MTIME]) == (entry.size, entry.mtime_ns // 10**9)
    ):
        return Basis(old.st_size, True, state_of(old), True)
    return Basis(replaces=bool(old))


def with_fingerprint(folder: int, name: bytes, basis: Basis) -> Basis:
    file = os.open(name if basis.whole else partial_name(name), _EXISTING, dir_fd=folder)
    try:
        return basis._replace(fingerprint=fingerprint(file, basis.length))
    finally:
        os.close(file)


def _mode(entry: Entry) -> int:
    """The copy has another owner, whose rights a set-ID bit would hand out."""
    return entry.mode & 0o1777


def keep(folder: int, name: bytes, entry: Entry, basis: Basis) -> None:
    """For a file whose contents are right already."""
    status = os.lstat(name, dir_fd=folder)
    if state_of(status)[:3] != basis.state[:3]:  # a change to another of its hard links moves the ctime
        raise OSError("changed while it was being compared")
    if status.st_mode & 0o1777 != _mode(entry):
        os.chmod(name, _mode(entry), dir_fd=folder, follow_symlinks=False)
    if status.st_mtime_ns != entry.mtime_ns:
        os.utime(name, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=folder, follow_symlinks=False)


def put_small(folder: int, name: bytes, entry: Entry, data: memoryview, checksum: int) -> None:
    """Nothing resumes so small a file, so it takes a partial name that nobody opens twice, and no lock."""
    if len(data) != entry.size or small_checksum(data) != checksum:
        raise OSError(_SPOILT)
    partial = partial_name(name, 1)
    try:
        file = os.open(partial, _NEW, 0o600, dir_fd=folder)
    except FileExistsError:  # from a copy that was killed, or one that will now fail
        os.unlink(partial, dir_fd=folder)
        file = os.open(partial := partial_name(name, os.getpid() + 1), _NEW, 0o600, dir_fd=folder)
    try:
        try:
            _write(file, data, 0)
            os.utime(file, ns=(entry.mtime_ns, entry.mtime_ns))
            os.chmod(file, _mode(entry))
        finally:
            os.close(file)
        os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial, dir_fd=folder)
        raise


def _write(file: int, data: memoryview, offset: int) -> None:
    while (written := os.pwrite(file, data, offset)) < len(data):
        data, offset = data[written:], offset + written


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno != errno.EAGAIN  # Lustre and NFS can be mounted without locks
    return True


def _claim(folder: int, name: bytes) -> tuple[int, os.stat_result]:
    """Opens a partial file that no other copy is writing."""
    deadline = time.monotonic() + _LOCK_PATIENCE
    while time.monotonic() < deadline:
        try:
            file = os.open(name, _NEW, 0o600, dir_fd=folder)
        except FileExistsError:
            try:
                if not _is_ours(os.lstat(name, dir_fd=folder)):
                    os.unlink(name, dir_fd=folder)
                    continue
                file = os.open(name, os.O_RDWR | _EXISTING, dir_fd=folder)
            except FileNotFoundError:
                continue
        if _try_lock(file) and (named := _status(folder, name)) and os.path.samestat(named, os.fstat(file)):
            return file, named
        os.close(file)
        time.sleep(0.05)
    raise OSError("another copy is writing it")


class Incoming:
    """A file under its partial name. Pieces come in order, so its size says where to resume."""

    def __init__(self, folder: int, name: bytes, entry: Entry, basis: Basis, start: int) -> None:
        self._folder, self._name, self._entry, self._basis = folder, name, entry, basis
        self._partial, self._checksum, self._end = partial_name(name), Checksum(), start
        self._file, status = _claim(folder, self._partial)
        try:
            if (
                start
                and state_of(status) != basis.state
                and fingerprint(self._file, start) != basis.fingerprint
            ):
                raise OSError("another copy has changed its partial file")
            if status.st_size != start:
                os.ftruncate(self._file, start)
        except BaseException:
            self.close()
            raise

    def write(self, offset: int, data: memoryview) -> None:
        if not self._end <= offset <= self._entry.size - len(data):
            raise ValueError("a piece is out of place")
        self._checksum.add(offset, data)
        self._end = offset + len(data)
        _write(self._file, data, offset)

    def finish(self, checksum: bytes) -> None:
        file, entry, folder = self._file, self._entry, self._folder
        if checksum != self._checksum.digest():
            raise OSError(_SPOILT)
        if self._end != entry.size:
            os.ftruncate(file, entry.size)
        if self._basis.replaces and entry.size > FRAME:
            os.fsync(file)  # or a crash could lose both the old file and the new
        os.close(os.dup(file))  # NFS reports a full disk on closing, and the lock must outlast the rename
        os.utime(file, ns=(entry.mtime_ns, entry.mtime_ns))
        os.chmod(file, _mode(entry))
        os.rename(self._partial, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        self.close()

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self._partial, dir_fd=self._folder)
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._file)
