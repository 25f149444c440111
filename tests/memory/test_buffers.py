import array
import ctypes
import mmap
import pickle
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest

from mrc._transport.memory import byte_view, locks, pin

SIZE = 1 << 16

ARRAY_VIEWS = {
    "itself": lambda owner: owner,
    "slice": lambda owner: owner[:].reshape(2, -1),
    "subclass": lambda owner: owner.view(np.recarray)[:],
    "memoryview": memoryview,
    "frombuffer": lambda owner: np.frombuffer(owner.data, np.uint8),
    "strided": np.lib.stride_tricks.as_strided,
    "dlpack": np.from_dlpack,
    "ctypes": lambda owner: (ctypes.c_char * SIZE).from_buffer(owner),
    "pointer": lambda owner: owner.ctypes.data_as(ctypes.POINTER(ctypes.c_char * SIZE)).contents,
    "pickle": pickle.PickleBuffer,
    "collective": lambda owner: np.frombuffer(byte_view(owner, True), np.uint8)[:],
}
BUFFER_VIEWS = {
    "itself": lambda owner: owner,
    "memoryview": memoryview,
    "frombuffer": lambda owner: np.frombuffer(owner, np.uint8),
    "ndarray": lambda owner: np.ndarray(SIZE, np.uint8, owner)[:],
    "ctypes": lambda owner: (ctypes.c_char * SIZE).from_buffer(owner),
}


@pytest.mark.parametrize("view", ARRAY_VIEWS)
def test_an_array_cannot_be_reallocated_under_any_view(filling, view):
    owner = np.zeros(SIZE, np.uint8)
    with filling(ARRAY_VIEWS[view](owner), SIZE):
        with pytest.raises(ValueError, match="cannot resize"):
            owner.resize(SIZE * 64, refcheck=False)
        with pytest.raises(ValueError, match="mrc is using"):
            owner.__setstate__(np.zeros(1).__reduce__()[2])
        assert pickle.loads(pickle.dumps(owner)).shape == (SIZE,)
    assert owner.all()


@pytest.mark.parametrize("view", BUFFER_VIEWS)
@pytest.mark.parametrize(
    ("make", "free"),
    [
        (lambda: bytearray(SIZE), bytearray.clear),
        (lambda: array.array("B", bytes(SIZE)), array.array.pop),
        (lambda: mmap.mmap(-1, SIZE), mmap.mmap.close),
        (lambda: mmap.mmap(-1, SIZE), lambda owner: owner.resize(1)),
    ],
    ids=["bytearray", "array", "mmap.close", "mmap.resize"],
)
def test_an_exporter_cannot_free_its_memory_under_any_view(filling, make, free, view):
    owner = make()
    with filling(BUFFER_VIEWS[view](owner), SIZE), pytest.raises(BufferError):
        free(owner)
    assert bytes(owner) == b"\1" * SIZE


def test_a_released_memoryview_leaves_its_owner_pinned(filling):
    owner = bytearray(SIZE)
    view = memoryview(owner)
    with filling(view, SIZE):
        view.release()
        with pytest.raises(BufferError):
            owner.clear()
    assert all(owner)


@pytest.mark.parametrize("view", BUFFER_VIEWS)
def test_shared_memory_may_be_unlinked_but_not_closed(filling, view):
    shared = SharedMemory(create=True, size=SIZE)
    other = SharedMemory(shared.name)
    shared.unlink()
    with filling(BUFFER_VIEWS[view](shared.buf), SIZE), pytest.raises(BufferError):
        shared.close()
    assert all(other.buf)


@pytest.mark.parametrize("view", [lambda owner: owner, lambda owner: owner[0], np.ctypeslib.as_array])
def test_a_ctypes_array_cannot_be_resized(filling, view):
    owner = (ctypes.c_uint8 * SIZE * 1)()
    with filling(view(owner), SIZE), pytest.raises(ValueError, match="cannot be resized"):
        ctypes.resize(owner, SIZE * 64)
    assert all(owner[0])


def test_the_last_pin_gives_the_owner_back():
    before = len(locks.held)
    numbers, data = np.zeros(SIZE, np.uint8), (ctypes.c_char * SIZE)()
    resizes = lambda: numbers.resize(1, refcheck=False), lambda: ctypes.resize(data, SIZE * 2)
    for owner, resize in zip((numbers, data), resizes, strict=True):
        first, second = pin(owner, True), pin(owner, True)
        del first
        with pytest.raises(ValueError, match="resize"):
            resize()
        del second
        resize()
    assert (len(numbers), ctypes.sizeof(data)) == (1, SIZE * 2)
    assert len(locks.held) <= before


def test_a_view_of_memory_that_is_gone_is_refused(pair):
    closed, moved = mmap.mmap(-1, SIZE), bytearray(SIZE)
    views = [np.ndarray(SIZE, np.uint8, owner) for owner in (closed, moved)]
    closed.close()
    moved.clear()
    for view in views:
        with pytest.raises(ValueError, match=r"closed|freed"):
            pair.outgoing.send(view)
