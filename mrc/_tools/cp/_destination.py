"""The tree that is being filled. Whatever names a sender gives, they lead nowhere else."""

import errno
import fnmatch
import os
import stat
from contextlib import suppress

from mrc._tools.cp._contents import identity, is_partial, partial_name
from mrc._tools.cp._orders import Orders
from mrc._tools.cp._sources import name_of
from mrc._tools.cp._tally import describe
from mrc._tools.cp._wire import CopyFailed, Entry, Kind

_FOLDER = os.O_PATH | os.O_DIRECTORY


class Destination:
    """Follows cp: sources go into the destination if that is a folder, and else a lone one takes its name.

    The same command would so put a folder one level deeper the second time. A marker in a folder that took
    the name, there until the copy has succeeded, keeps a resumed copy in its place.
    """

    def __init__(self, orders: Orders, sources: int, lone: bytes) -> None:
        self._orders = orders
        self._path = path = orders.destination_path()
        self._asked = [name_of(each) for each in orders.source_paths()]
        self._names = set(self._asked)
        self._any_name = any(
            each.startswith(b"~") and b"/" not in each.rstrip(b"/") for each in orders.source_paths()
        )
        self._lone = lone.removesuffix(b"/")
        self._renamed: bytes | None = None
        self._marker: bytes | None = None
        self._made: bytes | None = None
        self._last: tuple[bytes, int] | None = None
        alone, is_folder = sources == 1 and not orders.several, lone.endswith(b"/")
        marker = os.path.join(path, partial_name(b"from-" + os.path.basename(self._lone)))
        try:
            if is_folder:
                self._check(self._lone, Kind.FOLDER)
            if not os.path.isdir(path) or (alone and is_folder and os.path.lexists(marker)):
                if not alone or (path.endswith(b"/") and not is_folder):
                    raise NotADirectoryError("no such folder")
                path, self._renamed = os.path.split(os.path.realpath(path))
                if is_folder:
                    self._mark(marker)
            self._root = os.open(path, _FOLDER)
            self.identity = identity(os.stat(self._path)) if os.path.isdir(self._path) else ""
        except OSError as error:
            raise CopyFailed(describe(orders.destination_host, self._path, error)) from None

    def _mark(self, marker: bytes) -> None:
        if not os.path.lexists(marker):
            with suppress(FileExistsError):
                os.mkdir(self._path, 0o700)
                self._made = self._renamed
            os.close(os.open(marker, os.O_CREAT | os.O_EXCL, 0o600))
        self._marker = marker

    def unmark(self) -> None:
        if self._marker:
            os.unlink(self._marker)

    def _check(self, path: bytes, kind: int) -> None:
        first, *rest = names = path.split(b"/")
        is_folder = kind in (Kind.FOLDER, Kind.FOLDER_END)
        if (
            b"" in names
            or b".." in names
            or b"." in rest
            or is_partial(names[-1])
            or (path == b"." and not is_folder)
            or ((rest or is_folder) and not self._orders.recursive)
            or not (first in self._names or self._was_asked_for(first))
        ):
            raise CopyFailed(f"the sender offered {os.fsdecode(path)!r}, which was not asked for")

    def _was_asked_for(self, name: bytes) -> bool:
        """As in a shell, a wildcard does not match a leading dot."""
        patterns = [b"*"] * self._any_name + self._asked
        return name != b"." and any(
            fnmatch.fnmatchcase(name, each) and (each[:1] == b"." or name[:1] != b".") for each in patterns
        )

    def admit(self, entry: Entry) -> bytes:
        """The entry's path below the root, which is "." for the root itself."""
        self._check(entry.path, entry.kind)
        if self._renamed is None:
            return entry.path.removeprefix(b"./")
        first, slash, rest = entry.path.partition(b"/")
        if first != self._lone or (not self._marker and (slash or entry.kind != Kind.FILE)):
            raise CopyFailed(f"the sender offered {os.fsdecode(entry.path)!r}, which was not asked for")
        return self._renamed + slash + rest

    def locate(self, path: bytes) -> tuple[int, bytes]:
        """The folder that holds an admitted path, valid until the next call, and the name in it.

        No link is followed on the way, whether it was there before or came from the sender.
        """
        parent, _, name = path.rpartition(b"/")
        if not parent:
            return self._root, name
        if self._last is None or self._last[0] != parent:
            self._forget()
            folder = os.dup(self._root)
            for step in parent.split(b"/"):
                try:
                    inner = os.open(step, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                finally:
                    os.close(folder)
                folder = inner
            self._last = parent, folder
        return self._last[1], name

    def make_folder(self, path: bytes) -> bool:
        """Returns whether it is new. It is writable until `finish_folder`."""
        if path in (b".", self._made):
            return path == self._made
        folder, name = self.locate(path)
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
            return True
        status = os.lstat(name, dir_fd=folder)
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, "is not a folder, so one cannot replace it")
        if status.st_mode & 0o700 != 0o700 and status.st_uid == os.geteuid():
            os.chmod(name, stat.S_IMODE(status.st_mode) | 0o700, dir_fd=folder, follow_symlinks=False)
        return False

    def finish_folder(self, path: bytes, entry: Entry) -> None:
        if path == b".":
            return
        parent, name = self.locate(path)
        folder = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            with suppress(PermissionError):  # somebody else's folder, shared with this user
                os.utime(folder, ns=(entry.mtime_ns, entry.mtime_ns))
                os.chmod(folder, entry.mode & 0o7777)
        finally:
            os.close(folder)

    def make_link(self, path: bytes, entry: Entry) -> None:
        folder, name = self.locate(path)
        partial = partial_name(name)
        with suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=folder)
        os.symlink(entry.target, partial, dir_fd=folder)
        os.utime(partial, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=folder, follow_symlinks=False)
        os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)

    def describe(self, path: bytes, error: OSError | str) -> str:
        if self._renamed is not None:
            path = path.partition(b"/")[2]
        shown = os.path.join(self._path, path) if path else self._path
        return describe(self._orders.destination_host, shown, error)

    def _forget(self) -> None:
        if self._last is not None:
            os.close(self._last[1])
            self._last = None

    def close(self) -> None:
        self._forget()
        os.close(self._root)
