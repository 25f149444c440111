"""Finds what there is to send."""

import glob
import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mrc._tools.cp._contents import identity, is_partial
from mrc._tools.cp._wire import Entry, Kind

Complain = Callable[[bytes, OSError | str], None]


class Source(NamedTuple):
    location: bytes
    name: bytes
    status: os.stat_result


def name_of(path: bytes) -> bytes:
    """What a source is called at the destination. "." stands for the destination itself, as with cp."""
    name = os.path.basename(path.rstrip(b"/"))
    return b"." if name in (b"", b"..") else name


def find_sources(paths: list[bytes], *, expand: bool, recursive: bool, complain: Complain) -> list[Source]:
    """`expand` is for paths that no shell has seen. A link that is named here is followed."""
    found: dict[bytes, Source] = {}
    for path in paths:
        matches = [path]
        if expand and not os.path.lexists(path):
            path = os.path.expanduser(path)
            matches = [path] if os.path.lexists(path) else sorted(glob.glob(path)) or [path]
        for match in matches:
            try:
                source = Source(match, name_of(match), os.stat(match))
            except OSError as error:
                complain(match, error)
                continue
            if stat.S_ISDIR(source.status.st_mode) and not recursive:
                complain(match, "is a folder; add -r to copy it")
            elif not os.path.samestat(found.setdefault(source.name, source).status, source.status):
                complain(match, f"has the same name as {os.fsdecode(found[source.name].location)}")
    return list(found.values())


def entry_for(kind: Kind, status: os.stat_result, path: bytes, target: bytes = b"") -> Entry:
    size = status.st_size if kind is Kind.FILE else 0
    return Entry(kind, stat.S_IMODE(status.st_mode), status.st_mtime_ns, size, path, target)


def walk(source: Source, destination: str, complain: Complain) -> Iterator[tuple[bytes, Entry]]:
    """Each entry with its location. It holds one open listing for each level, however large the folders.

    `destination` is the identity of the folder that is being filled, which must not be copied into itself.
    """
    levels: list[tuple[Iterator[os.DirEntry[bytes]], bytes, Entry]] = []
    location, path, status = source
    while True:
        try:
            if stat.S_ISREG(status.st_mode):
                yield location, entry_for(Kind.FILE, status, path)
            elif stat.S_ISLNK(status.st_mode):
                yield location, entry_for(Kind.LINK, status, path, os.readlink(location))
            elif not stat.S_ISDIR(status.st_mode):
                complain(location, "is not a regular file, a folder or a symbolic link")
            elif destination.endswith(f":{status.st_ino}") and identity(status) == destination:
                complain(location, "is the destination, and cannot be copied into itself")
            else:
                levels.append((os.scandir(location), location, entry_for(Kind.FOLDER_END, status, path)))
                yield location, entry_for(Kind.FOLDER, status, path)
        except OSError as error:
            complain(location, error)
        while levels:
            listing, folder, end = levels[-1]
            if following := _next_in(listing, folder, complain):
                child, status = following
                location, path = child.path, end.path + b"/" + child.name
                break
            levels.pop()
            yield folder, end
        else:
            return


def _next_in(
    listing: Iterator[os.DirEntry[bytes]], folder: bytes, complain: Complain
) -> tuple[os.DirEntry[bytes], os.stat_result] | None:
    try:
        for child in listing:
            try:
                if not is_partial(child.name):
                    return child, child.stat(follow_symlinks=False)
            except OSError as error:
                complain(child.path, error)
    except OSError as error:
        complain(folder, error)
    return None
