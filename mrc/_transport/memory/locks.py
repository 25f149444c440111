"""What a pin holds to keep an owner from freeing or moving its memory."""

import ctypes
import functools
import gc
import os
import threading
import weakref
from typing import Any

from mrc._transport.native import ffi


class PinRef(weakref.ref[Any]):
    """`held[PinRef(pin, release)] = objects` keeps `objects` for as long as `pin` lives."""

    __slots__ = ()
    __hash__ = object.__hash__  # cdata of one address are equal, but each is a pin of its own


held: dict[PinRef, object] = {}
release = held.pop  # no Python code, so no interrupt can skip it
_locks: dict[int, set[int]] = {}  # the ids of the `Lock`s, by their owner's id
_mutex = threading.RLock()  # the collector may drop a lock while this thread makes another


def in_use(action: str, noun: str, advice: str = "") -> str:
    return (
        f"cannot {action}: mrc is using the {noun}'s memory; "
        f"close its region or wait for its transfer first{advice}"
    )


class Lock:
    """A shared lock: the owner is restricted from the first on it until the last is dropped."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        key = id(owner)
        with _mutex:
            while True:
                locks = _locks.setdefault(key, set())
                locks.add(id(self))
                if _locks.get(key) is locks:  # unless the collector has just dropped the last
                    break
            self.restrict()

    def __del__(self) -> None:
        key = id(self.owner)
        with _mutex:
            if (locks := _locks.get(key)) is not None:
                locks.discard(id(self))
                if not locks:
                    self.restore()
                    del _locks[key]

    def restrict(self) -> None:
        """Does nothing to an owner that is restricted already."""
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError


def is_locked(owner: object) -> bool:
    return id(owner) in _locks


class CtypesLock(Lock):
    """`ctypes.resize` ignores exports, but refuses an object that does not own its memory."""

    __slots__ = ()

    def restrict(self) -> None:
        self._set_needs_free(0)

    def restore(self) -> None:
        self._set_needs_free(1)

    def _set_needs_free(self, value: int) -> None:
        # `_b_needsfree_` is read-only in Python. It follows the object's header and its data pointer.
        ffi.cast("int *", id(self.owner) + object.__basicsize__ + ffi.sizeof("void *"))[0] = value


def guard_arrays(ndarray: Any) -> None:
    """A weak reference is the lock on an array: `resize` then fails, whatever its `refcheck`.

    `__setstate__` frees the memory with no check at all, so this gives it the same one.
    """
    original = ndarray.__setstate__

    @functools.wraps(original)
    def set_state(array: Any, state: Any, /) -> None:
        if weakref.getweakrefcount(array):
            raise ValueError(in_use("replace the array's state", "array"))
        original(array, state)

    gc.get_referents(ndarray.__dict__)[0]["__setstate__"] = set_state  # a C type refuses setattr
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(ndarray)


def _release_in_child() -> None:
    """No engine runs in a forked child, so its copies of the buffers are its own."""
    global _mutex
    _mutex = threading.RLock()
    held.clear()


os.register_at_fork(after_in_child=_release_in_child)
