"""Bounce buffers for the tensors whose bytes cannot be sent as they lie."""

import itertools

import torch

from mrc._collectives import Buffer, Call, Plan, as_buffer
from mrc._errors import Error


def check_dense(tensor: torch.Tensor) -> None:
    if not tensor.is_cpu:
        raise ValueError(f"the mrc backend takes CPU tensors, and this one is on {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_quantized:
        kind = "quantized" if tensor.is_quantized else str(tensor.layout)
        raise ValueError(f"this operation of the mrc backend takes plain dense tensors, not {kind} ones")


def is_expanded(tensor: torch.Tensor) -> bool:
    """Whether several of its elements are one in memory."""
    return any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def overlap(tensors: list[torch.Tensor]) -> bool:
    """Whether any two contiguous ones share memory. The rest have bounce buffers."""
    spans = sorted(
        (tensor.data_ptr(), tensor.nbytes) for tensor in tensors if tensor.numel() and tensor.is_contiguous()
    )
    return any(start + size > following for (start, size), (following, _) in itertools.pairwise(spans))


class Staging:
    """Gives out the buffers of one operation, and makes any copies before and after it."""

    def __init__(self) -> None:
        self._before: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._after: list[tuple[torch.Tensor, torch.Tensor]] = []

    def buffer(self, tensor: torch.Tensor, *, read: bool, write: bool, apart: bool = False) -> Buffer:
        check_dense(tensor)
        if not apart and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
            return as_buffer(tensor, writable=write)
        bounce = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        self._add_copies(bounce, tensor, read=read, write=write)
        return as_buffer(bounce, writable=True)

    def input(self, tensor: torch.Tensor) -> Buffer:
        return self.buffer(tensor, read=True, write=False)

    def output(self, tensor: torch.Tensor) -> Buffer:
        return self.buffer(tensor, read=False, write=True)

    def outputs(self, tensors: list[torch.Tensor]) -> list[Buffer]:
        """One per rank. Blocks are passed on from them, so they must not overlap as `[tensor] * n` do."""
        for tensor in tensors:
            check_dense(tensor)
        apart = overlap(tensors)
        return [self.buffer(tensor, read=False, write=True, apart=apart) for tensor in tensors]

    def joined(self, tensors: list[torch.Tensor]) -> Buffer:
        """One buffer for several tensors that are read and written."""
        if len(tensors) == 1:
            return self.buffer(tensors[0], read=True, write=True)
        if len({tensor.dtype for tensor in tensors}) != 1:
            raise ValueError("coalesced tensors must be at least one, and all of one dtype")
        lengths = [tensor.numel() for tensor in tensors]
        flat = torch.empty(sum(lengths), dtype=tensors[0].dtype, device="cpu")
        for tensor, part in zip(tensors, torch.split(flat, lengths), strict=True):
            check_dense(tensor)
            self._add_copies(part.view(tensor.shape), tensor, read=True, write=True)
        return as_buffer(flat, writable=True)

    def load(self) -> None:
        _copy(self._before)

    def store(self) -> None:
        _copy(self._after)

    def around(self, plan: Plan) -> Plan:
        def run(call: Call) -> None:
            self.load()
            plan.run(call)
            call.flush()  # an input that is still being sent may share memory with an output
            self.store()

        return plan._replace(run=run) if self._before or self._after else plan

    def _add_copies(self, bounce: torch.Tensor, tensor: torch.Tensor, *, read: bool, write: bool) -> None:
        if read:
            self._before.append((bounce, tensor))
        if write:
            self._after.append((tensor, bounce))


def _copy(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    for target, source in pairs:
        # Through `.data`, autograd sees no change, as with other backends. Inference tensors need the mode.
        with torch.inference_mode():
            target = target.data
            if target.numel() and is_expanded(target):
                target, source = _collapsed(target, source)
            target.copy_(source)


def _collapsed(target: torch.Tensor, result: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """An expanded tensor, such as the gradient of a sum, can hold only a result that repeats as it does."""
    first = tuple(slice(None) if stride else slice(1) for stride in target.stride())
    repeated = result[first].expand_as(result).flatten().contiguous()
    if not torch.equal(repeated.view(torch.uint8), result.flatten().view(torch.uint8)):
        raise Error(
            "the result differs between elements that share memory in an expanded tensor; clone it first"
        )
    return target[first], result[first]
