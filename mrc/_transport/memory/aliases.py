"""Notices regions that are the same bytes of a file under different addresses."""

import weakref
from dataclasses import dataclass

from mrc._transport.memory.pages import mappings
from mrc._transport.native import CData, ffi


@dataclass(eq=False)
class _View:
    """The offsets of a file that regions use through one mapping, which has offset 0 at `base`."""

    file: tuple[str, int]
    base: int
    start: int
    end: int


_views = weakref.WeakValueDictionary[tuple[tuple[str, int], int], _View]()


def hold_views(address: int, size: int) -> list[_View]:
    """Records the files behind a region, for as long as the result lives."""
    views = []
    for mapping in mappings(address, address + size):
        if mapping.inode:
            file, base = (mapping.device, mapping.inode), mapping.start - mapping.offset
            start, end = mapping.offset, mapping.offset + mapping.size
            view = _views.setdefault((file, base), _View(file, base, start, end))
            view.start, view.end = min(view.start, start), max(view.end, end)
            views.append(view)
    return views


def is_mapped_twice(memory: CData) -> bool:
    """Whether a region has some of these bytes through another mapping."""
    address = int(ffi.cast("uintptr_t", memory))
    views = [view for entry in _views.valuerefs() if (view := entry())]

    def covers(view: _View, base: int) -> bool:
        return view.start < address + len(memory) - base and address - base < view.end

    return any(
        other is not own and other.file == own.file and covers(other, own.base)
        for own in views
        if covers(own, own.base)
        for other in views
    )
