"""Connects the ranks of a process group through torch's store."""

import functools
import threading
import time

from torch._C._distributed_c10d import Store

from mrc._collectives.handle import Deadline
from mrc._collectives.node import Node
from mrc._collectives.team import Team
from mrc._errors import ConnectError

_node: Node | None = None
_node_lock = threading.Lock()


def _shared_node() -> Node:
    global _node
    with _node_lock:
        if _node is None or not _node.acquire():
            _node = Node()
        return _node


def _key(rank: int) -> str:
    return f"mrc/{rank}"


def _card(store: Store, deadline: Deadline, rank: int) -> bytes:
    """Polls, because the store's own wait ignores Ctrl-C."""
    pause = 0.001
    while not (store.check([_key(rank)]) and (card := store.get(_key(rank)))):
        if deadline.passed():
            raise ConnectError(f"rank {rank} did not join the group within {deadline.timeout:g} s")
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return card


def join(store: Store, group: str, rank: int, names: list[str], timeout: float) -> Team:
    """Returns once every rank has joined, and so has no more use for the store, which rank 0 may host."""
    deadline, node = Deadline(timeout), _shared_node()
    try:
        store.set(_key(rank), node.card().decode())
        connections = node.join(group, rank, len(names), functools.partial(_card, store, deadline), deadline)
        store.set(_key(rank), "")  # a group made after this one is destroyed may get the same keys
    except BaseException:
        node.release()
        raise
    team = Team(node, rank, connections, names, timeout)
    try:
        team.submit(team.planner.barrier(), None, timeout).wait()
    except BaseException:
        team.abort()
        raise
    return team
