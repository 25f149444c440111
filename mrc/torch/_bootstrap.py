"""Connects the ranks of a process group through torch's store."""

import functools
import threading
import time

from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from mrc._collectives import Communicator, Deadline, SharedEndpoint
from mrc._errors import ConnectError

_shared: SharedEndpoint | None = None
_shared_lock = threading.Lock()


def _acquire_endpoint() -> SharedEndpoint:
    global _shared
    with _shared_lock:
        if _shared is None or not _shared.acquire():
            _shared = SharedEndpoint()
        return _shared


def _key(rank: int) -> str:
    return f"mrc/{rank}"


def _address_record(store: Store, deadline: Deadline, rank: int) -> bytes:
    """Polls, because the store's own wait ignores Ctrl-C."""
    pause = 0.001
    while not (store.check([_key(rank)]) and (record := store.get(_key(rank)))):
        if deadline.passed():
            raise ConnectError(f"rank {rank} did not join the group within {deadline.timeout:g} s")
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return record


def _host(store: Store) -> str | None:
    """Where the ranks meet, unless that is in a file or in a store of the program's own."""
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else None


def join(store: Store, group: str, rank: int, names: list[str], timeout: float) -> Communicator:
    """Returns once every rank has joined, and so has no more use for the store, which rank 0 may host."""
    deadline, shared = Deadline(timeout), _acquire_endpoint()
    try:
        tunnel = shared.tunnel_to(host) if (host := _host(store)) else None
        store.set(_key(rank), shared.address_record(tunnel).decode())
        connections = shared.join(
            group, rank, len(names), functools.partial(_address_record, store, deadline), deadline, tunnel
        )
        store.set(_key(rank), "")  # a group made after this one is destroyed may get the same keys
    except BaseException:
        shared.release()
        raise
    comm = Communicator(shared, rank, connections, names, timeout)
    try:
        comm.submit(comm.planner.barrier(), None, timeout).wait()
    except BaseException:
        comm.abort()
        raise
    return comm
