"""The calls that torch.distributed, DDP and FSDP make on a group. Their names and signatures are torch's."""

import math
import sys
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from torch import Tensor

from mrc._collectives import Buffer, Communicator, Message, Plan, PointToPoint, in_sequence
from mrc._errors import ConnectionClosed
from mrc.torch import _monitored_barrier, _sparse
from mrc.torch._call_options import CallOptions
from mrc.torch._errors import backend_error, backend_errors
from mrc.torch._members import Members
from mrc.torch._payload import TensorPayload
from mrc.torch._staging import Staging, overlap
from mrc.torch._tracing import opaque_to_dynamo
from mrc.torch._work import MessageWork, Work

NAME = "mrc"


def _only(items: Any) -> Any:
    """The tensor in a list of one, or the list in a list of one. The short forms leave out the outer list."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"the mrc backend takes one tensor per rank and call, not {len(items)}")
    return items[0]


def _per_rank(lists: Sequence[Any]) -> list[Tensor]:
    return list(lists if not lists or isinstance(lists[0], Tensor) else _only(lists))


@opaque_to_dynamo
class Calls:
    """What the Backend and the ProcessGroup have in common. It goes before torch's class among the bases."""

    _let_go: "weakref.finalize[[], Calls] | None" = None  # of the endpoint, after `_give_up`

    def _use(self, members: Members, comm: Communicator) -> None:
        self._members, self._comm = members, comm
        self._planner = comm.planner
        self._messages = comm.messages = PointToPoint(comm)
        self._sequence = 0

    def getBackendName(self) -> str:
        return NAME

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence

    def _set_sequence_number_for_group(self) -> None:
        """Every rank starts from zero."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._comm.timeout = timeout.total_seconds()

    _set_default_timeout = set_timeout

    def shutdown(self) -> None:
        try:
            if isinstance(sys.exception(), KeyboardInterrupt):  # as in `finally: destroy_process_group()`
                self._comm.abandon()
            else:
                with backend_errors():
                    self._comm.close()
        finally:
            self._closed()

    def abort(self) -> None:
        self._comm.abort()
        self._closed()

    def _closed(self) -> None:
        if self._let_go is not None:
            self._let_go()

    def _give_up(self) -> None:
        """Aborts the group, which frees the ranks that wait in it, but keeps its address for the next."""
        if self._let_go is None or not self._let_go.alive:
            if not self._members.shared.acquire():
                raise backend_error(ConnectionClosed("the group is closed"))
            self._let_go = weakref.finalize(self, self._members.shared.release)
            self._let_go.atexit = False
        self._comm.abort()

    def _lost_ranks(self, timeout: float | None, min_size: int | None) -> list[int]:
        self._give_up()
        with backend_errors():
            return self._members.roll_call(
                self._comm, self._comm.timeout if timeout is None else timeout, min_size
            )

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """It always names every rank that is late."""
        self._sequence += 1
        limit = getattr(
            timeout, "timeout", timeout
        )  # torch's C++ gives options, where zero is no time at all
        seconds = self._comm.timeout if limit is None or limit < timedelta() else limit.total_seconds()
        _monitored_barrier.run(self._comm, self._messages, seconds)

    def barrier(self, *given: Any, **named: Any) -> Work:
        return self._submit("barrier", self._planner.barrier(), Staging(), [], CallOptions(*given, **named))

    def allreduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        tensor = _only(tensors)
        if not tensor.is_sparse:
            return self.allreduce_coalesced([tensor], *given, **named)
        options = CallOptions(*given, **named)
        plan = _sparse.all_reduce(self._planner, tensor, options.op)
        return self._submit("sparse_all_reduce", plan, Staging(), [tensor], options)

    def allreduce_coalesced(self, tensors: list[Tensor], *given: Any, **named: Any) -> Work:
        options = CallOptions(*given, **named)
        staging = Staging()
        return self._submit(
            "all_reduce",
            self._planner.all_reduce(staging.joined(tensors), options.op),
            staging,
            tensors,
            options,
        )

    def broadcast(self, tensors: Any, *given: Any, **named: Any) -> Work:
        options = CallOptions(*given, **named)
        staging, tensor, root = Staging(), _only(tensors), options.root
        buffer = staging.input(tensor) if root == self._comm.rank else staging.output(tensor)
        return self._submit("broadcast", self._planner.broadcast(buffer, root), staging, [tensor], options)

    def reduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        options = CallOptions(*given, **named)
        staging, tensor, root = Staging(), _only(tensors), options.root
        buffer = staging.buffer(tensor, read=True, write=root == self._comm.rank)
        return self._submit(
            "reduce", self._planner.reduce(buffer, root, options.op), staging, [tensor], options
        )

    def allgather(self, output_tensors: Any, input_tensors: Any, *given: Any, **named: Any) -> Work:
        return self.allgather_coalesced(
            [[output] for output in _per_rank(output_tensors)], [_only(input_tensors)], *given, **named
        )

    def allgather_coalesced(
        self, output_lists: list[list[Tensor]], input_list: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        if any(len(outputs) != len(input_list) for outputs in output_lists):
            raise ValueError(
                f"each rank's list of outputs must have {len(input_list)} tensors, as the input has"
            )
        staging = Staging()
        plans = [
            self._planner.all_gather(
                staging.input(own), staging.outputs([row[index] for row in output_lists])
            )
            for index, own in enumerate(input_list)
        ]
        results = [output for outputs in output_lists for output in outputs]
        return self._submit("all_gather", in_sequence(plans), staging, results, CallOptions(*given, **named))

    def all_gather_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], *given, **named)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        staging = Staging()
        plans = [
            self._planner.all_gather(staging.input(own), self._evenly(staging.output(whole)))
            for whole, own in zip(outputs, inputs, strict=True)
        ]
        return self._submit("all_gather", in_sequence(plans), staging, outputs, CallOptions(*given, **named))

    def reduce_scatter(self, output_tensors: Any, input_tensors: Any, *given: Any, **named: Any) -> Work:
        options = CallOptions(*given, **named)
        staging, output = Staging(), _only(output_tensors)
        blocks = [staging.input(block) for block in _per_rank(input_tensors)]
        plan = self._planner.reduce_scatter(blocks, staging.output(output), options.op)
        return self._submit("reduce_scatter", plan, staging, [output], options)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], *given, **named)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        options = CallOptions(*given, **named)
        staging = Staging()
        plans = [
            self._planner.reduce_scatter(self._evenly(staging.input(whole)), staging.output(own), options.op)
            for own, whole in zip(outputs, inputs, strict=True)
        ]
        return self._submit("reduce_scatter", in_sequence(plans), staging, outputs, options)

    def gather(self, output_tensors: Any, input_tensors: Any, *given: Any, **named: Any) -> Work:
        options = CallOptions(*given, **named)
        staging, outputs = Staging(), _per_rank(output_tensors)
        blocks = staging.outputs(outputs)
        plan = self._planner.gather(staging.input(_only(input_tensors)), blocks, options.root)
        return self._submit("gather", plan, staging, outputs, options)

    def scatter(self, output_tensors: Any, input_tensors: Any, *given: Any, **named: Any) -> Work:
        options = CallOptions(*given, **named)
        staging, output = Staging(), _only(output_tensors)
        blocks = [staging.input(block) for block in _per_rank(input_tensors)]
        plan = self._planner.scatter(blocks, staging.output(output), options.root)
        return self._submit("scatter", plan, staging, [output], options)

    def alltoall(
        self, output_tensors: list[Tensor], input_tensors: list[Tensor], *given: Any, **named: Any
    ) -> Work:
        staging = Staging()
        sources = [staging.input(tensor) for tensor in input_tensors]
        targets = staging.outputs(output_tensors)
        overlapping = overlap([*input_tensors, *output_tensors])
        plan = self._planner.all_to_all(sources, targets, even=False, overlapping=overlapping)
        return self._submit("all_to_all", plan, staging, output_tensors, CallOptions(*given, **named))

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int] | None = None,
        input_split_sizes: Sequence[int] | None = None,
        *given: Any,
        **named: Any,
    ) -> Work:
        """Never planned as even: that this rank gives no sizes does not mean that the others give none."""
        staging = Staging()
        source, target = staging.input(input), staging.output(output)
        plan = self._planner.all_to_all(
            self._by_rows(source, input, input_split_sizes),
            self._by_rows(target, output, output_split_sizes),
            even=False,
            overlapping=np.may_share_memory(source.data, target.data),
        )
        return self._submit("all_to_all", plan, staging, [output], CallOptions(*given, **named))

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> Work:
        with backend_errors():
            return self._posted("send", self._messages.send(TensorPayload(_only(tensors)), dstRank, tag))

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> Work:
        with backend_errors():
            return self._posted("recv", self._messages.recv(TensorPayload(_only(tensors)), srcRank, tag))

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        with backend_errors():
            return self._posted("recvAnySource", self._messages.recv_any(TensorPayload(_only(tensors)), tag))

    allreduce_sparse = allreduce
    # The names in earlier releases of torch.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    def _submit(
        self, name: str, plan: Plan, staging: Staging, results: list[Tensor], options: CallOptions
    ) -> Work:
        with backend_errors():
            handle = self._comm.submit(staging.around(plan), results, options.timeout or self._comm.timeout)
        self._sequence += 1
        return Work(handle, name, self._sequence)

    def _posted(self, name: str, message: Message[list[Tensor]]) -> Work:
        self._sequence += 1
        return MessageWork(message, name, self._sequence)

    def _evenly(self, whole: Buffer) -> list[Buffer]:
        size = self._comm.size
        if whole.length % size:
            raise ValueError(f"a tensor of {whole.length} elements cannot be shared equally by {size} ranks")
        return whole.split([whole.length // size] * size)

    def _by_rows(self, whole: Buffer, tensor: Tensor, counts: Sequence[int] | None) -> list[Buffer]:
        rows = tensor.shape[0] if tensor.dim() else 1
        if not counts and rows % self._comm.size:
            raise ValueError(f"a tensor of {rows} rows cannot be shared equally by {self._comm.size} ranks")
        counts = list(counts or [rows // self._comm.size] * self._comm.size)
        if sum(counts) != rows or min(counts) < 0:
            raise ValueError(f"a tensor of {rows} rows cannot be split into {counts}")
        return whole.split(count * math.prod(tensor.shape[1:]) for count in counts)
