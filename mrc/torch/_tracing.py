"""How the backend looks to torch's compiler and profiler."""

import contextlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch._C._distributed_c10d import _get_comm_profiling_name
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

T = TypeVar("T")

_UNTRACED = _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP)


def opaque_to_dynamo(target: T) -> T:
    """Marks a function, or a class's methods, and all that they call.

    Under `torch.compile`, Dynamo takes any Python that torch's C++ calls for the user's own, and traces it.
    `torch.compiler.disable` would import Dynamo, which takes seconds, into programs that have no use for it.
    """
    for member in vars(target).values() if isinstance(target, type) else [target]:
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, FunctionType):
            set_code_exec_strategy(function.__code__, _UNTRACED)
    return target


def profile(name: str) -> Callable[[], None] | None:
    """If the profiler is on, starts an event such as "mrc:all_reduce". Any thread may end it, at any time."""
    if not torch._C._autograd._profiler_enabled():
        return None
    events: list[Any] = [torch.profiler.record_function(_get_comm_profiling_name() or f"mrc:{name}")]
    with torch._C._DisableTorchDispatch():
        events[0].__enter__()

    def end() -> None:
        with contextlib.suppress(IndexError), torch._C._DisableTorchDispatch():
            events.pop().__exit__(None, None, None)

    return end
