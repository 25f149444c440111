"""Collectives on numpy arrays."""

import math
import operator
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from mrc._collectives.buffers import Buffer, as_array, as_buffer, is_tensor, shares
from mrc._collectives.communicator import Communicator
from mrc._collectives.failures import is_failure
from mrc._collectives.handle import Handle
from mrc._collectives.launch import Launch, confining_loopback
from mrc._collectives.rendezvous import exchange_addresses, reserve_port
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._collectives.timers import Deadline
from mrc._transport import Timeout

A = TypeVar("A")

_MIN_CLOSE_SECONDS = 10.0  # seconds for a late rank at close, however short the time to join


def _new_like(value: Any, shape: tuple[int, ...]) -> Any:
    array = as_array(value)
    return array.new_empty(shape) if is_tensor(array) else np.empty(shape, array.dtype)


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(as_array(value).shape)


def _rows(value: Any) -> tuple[int, tuple[int, ...]]:
    """The length of the first axis, and the shape of one row."""
    shape = _shape(value) or (1,)
    return shape[0], shape[1:]


class Group:
    """Processes that make the same collective calls in the same order.

    Each call returns a handle at once. Leave its arrays alone until the handle's `wait()` has returned the
    result. Arrays may be numpy's, CPU tensors or other contiguous buffers. `op` is "sum", "avg", "prod",
    "min", "max", "band", "bor" or "bxor". Where `into` is optional, it is allocated if not given.
    """

    _comm: Communicator

    def __init__(self) -> None:
        raise TypeError("use Group.from_env()")

    @classmethod
    def from_env(
        cls,
        *,
        timeout: Timeout = 300.0,
        interfaces: str | Sequence[str] | None = None,
        secret: str | bytes | None = None,
        public: bool | None = None,
        encrypt: bool | None = None,
        peer_timeout: Timeout = None,
    ) -> Self:
        """Join the ranks that RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe, within `timeout`.

        Closing waits as long for a rank that is late, and at least ten seconds. The other arguments are the
        endpoint's, and default to the MRC_* variables.
        """
        access = {"secret": secret, "public": public, "encrypt": encrypt}
        return cls._join(
            Launch.from_env(), timeout, interfaces=interfaces, peer_timeout=peer_timeout, **access
        )

    @classmethod
    def _join(cls, launch: Launch, timeout: Timeout, **options: Any) -> Self:
        deadline = Deadline(timeout)
        with reserve_port(launch.port):
            shared = SharedEndpoint(confining_loopback(launch.host, launch.size), **options)
        try:
            table = exchange_addresses(launch, shared, options, deadline)
            connections = shared.join(
                table.group,
                launch.rank,
                launch.size,
                table.address_records.__getitem__,
                deadline,
                table.tunnel,
            )
        except BaseException:
            shared.release()
            raise
        group = cls.__new__(cls)
        names = [f"rank {rank}" for rank in range(launch.size)]
        group._comm = Communicator(
            shared, launch.rank, connections, names, max(deadline.timeout, _MIN_CLOSE_SECONDS)
        )
        return group

    @property
    def rank(self) -> int:
        return self._comm.rank

    @property
    def world_size(self) -> int:
        return self._comm.size

    def __repr__(self) -> str:
        return f"<mrc.Group: rank {self.rank} of {self.world_size}>"

    def barrier(self) -> Handle[None]:
        """Done once every rank has called it."""
        return self._comm.submit(self._comm.planner.barrier(), None)

    def all_reduce(self, array: A, op: str = "sum") -> Handle[A]:
        """Combine the ranks' arrays, in place. Every rank gets the same bits."""
        return self._comm.submit(self._comm.planner.all_reduce(as_buffer(array, writable=True), op), array)

    def broadcast(self, array: A, root: int = 0) -> Handle[A]:
        """Copy the root's array into everybody else's."""
        buffer = as_buffer(array, writable=root != self.rank)
        return self._comm.submit(self._comm.planner.broadcast(buffer, root), array)

    def reduce(self, array: A, root: int = 0, op: str = "sum") -> Handle[A]:
        """Combine the ranks' arrays into the root's. The others are left as they are."""
        buffer = as_buffer(array, writable=root == self.rank)
        return self._comm.submit(self._comm.planner.reduce(buffer, root, op), array)

    def reduce_scatter(self, array: Any, into: Any = None, op: str = "sum") -> Handle[Any]:
        """Combine the ranks' arrays, and give each rank its part as `numpy.array_split` divides them."""
        rows, row_shape = _rows(array)
        counts = shares(rows, self.world_size)
        if into is None:
            into = _new_like(array, (counts[self.rank], *row_shape))
        blocks = self._by_rows(array, counts, "the array", writable=False)
        plan = self._comm.planner.reduce_scatter(blocks, as_buffer(into, writable=True), op)
        return self._comm.submit(plan, into)

    def all_gather(self, array: Any, into: Any = None) -> Handle[Any]:
        """Stack the ranks' arrays on every rank. `into` may have any shape of the right size."""
        own = as_buffer(array, writable=False)
        if into is None:
            into = _new_like(array, (self.world_size, *_shape(array)))
        plan = self._comm.planner.all_gather(own, self._evenly(into, "into", writable=True))
        return self._comm.submit(plan, into)

    def gather(self, array: Any, into: Any = None, root: int = 0) -> Handle[Any]:
        """Stack the ranks' arrays on the root. Elsewhere `into` is ignored, and the result is None."""
        own = as_buffer(array, writable=False)
        if root != self.rank:
            return self._comm.submit(self._comm.planner.gather(own, [], root), None)
        if into is None:
            into = _new_like(array, (self.world_size, *_shape(array)))
        plan = self._comm.planner.gather(own, self._evenly(into, "into", writable=True), root)
        return self._comm.submit(plan, into)

    def scatter(self, array: Any, into: A, root: int = 0) -> Handle[A]:
        """Give each rank an equal part of the root's array. Elsewhere `array` is ignored, and may be None."""
        blocks = self._evenly(array, "the array", writable=False) if root == self.rank else []
        return self._comm.submit(
            self._comm.planner.scatter(blocks, as_buffer(into, writable=True), root), into
        )

    def all_to_all(
        self,
        array: Any,
        into: Any = None,
        *,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
    ) -> Handle[Any]:
        """Send part i of the array to rank i, and store what rank i sends as part i of the result.

        The parts are equal, unless every rank gives both counts, in rows of the first axis.
        """
        if send_counts is None and recv_counts is None:
            into = _new_like(array, _shape(array)) if into is None else into
            sources = self._evenly(array, "the array", writable=False)
            targets = self._evenly(into, "into", writable=True)
        elif send_counts is None or recv_counts is None:
            raise ValueError("give both send_counts and recv_counts, or neither")
        else:
            sources = self._by_rows(array, send_counts, "send_counts", writable=False)
            if into is None:
                into = _new_like(array, (sum(self._counts(recv_counts, "recv_counts")), *_rows(array)[1]))
            targets = self._by_rows(into, recv_counts, "recv_counts", writable=True)
        overlapping = np.may_share_memory(
            as_buffer(array, writable=False).data, as_buffer(into, writable=True).data
        )
        plan = self._comm.planner.all_to_all(
            sources, targets, even=send_counts is None, overlapping=overlapping
        )
        return self._comm.submit(plan, into)

    def close(self) -> None:
        """Finish this rank's collectives and leave. Raises any failure of theirs that no `wait` has raised.

        It gives up when nothing has moved for the group's `timeout`.
        """
        self._comm.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if is_failure(error):
            self._comm.abandon()
        else:
            self._comm.close()

    def _evenly(self, array: Any, name: str, *, writable: bool) -> list[Buffer]:
        buffer = as_buffer(array, writable=writable)
        if buffer.length % self.world_size:
            raise ValueError(
                f"{name} has {buffer.length} elements, which {self.world_size} ranks cannot share"
            )
        return buffer.split(shares(buffer.length, self.world_size))

    def _counts(self, counts: Sequence[int], name: str) -> list[int]:
        checked = [operator.index(count) for count in counts]
        if len(checked) != self.world_size or min(checked) < 0:
            raise ValueError(f"{name} must be {self.world_size} numbers, none negative, not {checked}")
        return checked

    def _by_rows(self, array: Any, counts: Sequence[int], name: str, *, writable: bool) -> list[Buffer]:
        (rows, row_shape), counts = _rows(array), self._counts(counts, name)
        if sum(counts) != rows:
            raise ValueError(f"{name} add up to {sum(counts)}, but the array has {rows} rows")
        return as_buffer(array, writable=writable).split(count * math.prod(row_shape) for count in counts)
