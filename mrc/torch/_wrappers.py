"""Mends what torch's C++ loses of a Backend that is written in Python.

It hands the program each Work in a wrapper that passes on only `wait` and `get_future`. So `is_completed`
would never be true, and `recv` from any rank would raise. The wrapper is of torch's own class, so the methods
are replaced there. For every other backend they do what they did.
"""

import contextlib
import functools
from typing import Any

import torch.distributed as dist

from mrc.torch._c10d import c10d
from mrc.torch._tracing import opaque_to_dynamo
from mrc.torch._work import Work, inquiry

_DROPPED = (
    "is_completed",
    "is_success",
    "exception",
    "result",
    "source_rank",
    "_source_rank",
    "_get_sequence_number",
)


@functools.cache
def mend() -> None:
    for name in _DROPPED:
        setattr(dist.Work, name, _passed_on(name))
    dist.ProcessGroup.split_group = _none_for_outsiders(dist.ProcessGroup.split_group)  # type: ignore[method-assign]


def _inside(wrapper: Any) -> Work | None:
    """Gloo's and NCCL's work has a type of operation, so it is not even asked."""
    if type(wrapper) is not c10d.Work or wrapper._get_op_type() != c10d.OpType.UNKNOWN.value:
        return None
    answers: list[Work] = []
    inquiry.answers = answers
    try:
        with contextlib.suppress(RuntimeError):  # it has no future
            wrapper.get_future()
    finally:
        inquiry.answers = None
    return answers[0] if answers else None


def _passed_on(name: str) -> Any:
    original = getattr(dist.Work, name)

    @opaque_to_dynamo
    def method(work: Any) -> Any:
        return original(work) if (own := _inside(work)) is None else getattr(own, name)()

    return functools.wraps(original)(method)


def _none_for_outsiders(original: Any) -> Any:
    """A Backend says that a rank is not in a split by returning none, which from Python crashes torch."""

    @functools.wraps(original)
    def split_group(*arguments: Any, **named: Any) -> Any:
        group = original(*arguments, **named)
        return None if group is None or group.rank() < 0 else group

    return split_group
