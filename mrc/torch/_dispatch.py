"""Takes a ProcessGroup's calls through torch's dispatcher, when something there has to see them.

That is a mode, such as CommDebugMode or make_fx's, or a tensor that wraps another, such as the output of a
parallel layer. torch's kernels end at a C++ backend, which this group lacks. So an operator's first such call
puts a kernel in front of torch's, to bring the call back. Other calls go straight to the group.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from mrc.torch._c10d import c10d
from mrc.torch._calls import Calls
from mrc.torch._tracing import opaque_to_dynamo

T = TypeVar("T", bound=type)

OPERATORS = {
    "allgather": "allgather_",
    "allgather_coalesced": "allgather_coalesced_",
    "all_gather_single": "_allgather_base_",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced_",
    "allreduce": "allreduce_",
    "allreduce_coalesced": "allreduce_coalesced_",
    "alltoall": "alltoall_",
    "all_to_all_single": "alltoall_base_",
    "barrier": "barrier",
    "broadcast": "broadcast_",
    "gather": "gather_",
    "recv": "recv_",
    "recv_anysource": "recv_any_source_",
    "reduce": "reduce_",
    "reduce_scatter": "reduce_scatter_",
    "reduce_scatter_single": "_reduce_scatter_base_",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced_",
    "scatter": "scatter_",
    "send": "send",
}
# The rest of an operator's arguments are its method's, in the same order.
_NOT_PASSED_ON = frozenset(
    {"process_group", "reduce_op", "root_rank", "root_tensor", "timeout", "async_op", "sparse_indices"}
    | {"tensor", "device_ids"}  # a barrier's
)
_PLAIN = (Tensor, torch.nn.Parameter)
_MILLISECOND = timedelta(milliseconds=1)


class _Calling(threading.local):
    direct = False  # within a call that has been through the dispatcher, or need not go
    works: list[Any] | None = None  # keeps the Python half of a kernel's Work alive for its caller


_calling = _Calling()
_libraries: dict[str, torch.library.Library] = {}
_libraries_lock = threading.Lock()


def dispatching(group: T) -> T:
    """For a subclass of `Calls`."""
    for name, method in vars(Calls).items():
        if inspect.isfunction(method) and method.__name__ in OPERATORS:
            setattr(group, name, _either_way(getattr(group, name)))
    return group


def _either_way(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(group: Any, *arguments: Any, **named: Any) -> Any:
        seen = torch._C._len_torch_dispatch_stack() or _has_wrapper(arguments) or _has_wrapper(named.values())
        if seen and not _calling.direct:
            return _dispatch(method, group, arguments, named)
        return method(group, *arguments, **named)

    return functools.wraps(method)(call)


def _has_wrapper(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if type(value) not in _PLAIN and torch._C._dispatch_keys(value).has(torch.DispatchKey.Python):
                return True
        elif isinstance(value, list | tuple) and _has_wrapper(value):
            return True
    return False


def _operator(method: Callable[..., Any]) -> Any:
    return getattr(torch.ops.c10d, OPERATORS[method.__name__]).default


class _InPlaceOfStandIn(TorchDispatchMode):
    def __init__(self, group: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._group = group

    def __torch_dispatch__(self, operator: Any, types: Any, values: Any = (), named: Any = None) -> Any:
        pairs = zip(operator._schema.arguments, values, strict=False)
        values = [self._group.boxed() if each.name == "process_group" else value for each, value in pairs]
        return operator(*values, **named or {})


def _dispatch(method: Callable[..., Any], group: Any, arguments: Any, named: Any) -> Any:
    """Only torch's C++ can make an operator's arguments, so a group of torch's own starts the call."""
    _bring_back(method)
    stand_in = dist.ProcessGroup(group.rank(), group.size())  # type: ignore[call-arg]
    outer, _calling.works = _calling.works, []
    try:
        with _InPlaceOfStandIn(group):
            return getattr(stand_in, method.__name__)(*arguments, **named)
    finally:
        _calling.works = outer


def _bring_back(method: Callable[..., Any]) -> None:
    """Replacing the CPU's kernel instead would make Gloo's calls hold the GIL, which can deadlock."""
    with _libraries_lock:
        if method.__name__ not in _libraries:
            library: Any = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call]
            kernel = functools.partial(_kernel, method)
            library.impl(_operator(method), kernel, "BackendSelect", with_keyset=True)
            _libraries[method.__name__] = library


@opaque_to_dynamo
def _kernel(method: Callable[..., Any], keys: Any, *values: Any) -> Any:
    schema = _operator(method)._schema
    given = {each.name: value for each, value in zip(schema.arguments, values, strict=False)}
    group = dist.ProcessGroup.unbox(given["process_group"])
    if not isinstance(group, Calls) or keys.has(torch.DispatchKey.Meta):
        return _operator(method).redispatch(keys.remove(torch.DispatchKey.BackendSelect), *values)
    arguments = [value for name, value in given.items() if name not in _NOT_PASSED_ON]
    if "tag" not in given:
        op = dist.ReduceOp.RedOpType(given["reduce_op"].op()) if "reduce_op" in given else None
        timeout = given.get("timeout", -1) * _MILLISECOND
        arguments.append(SimpleNamespace(timeout=timeout, rootRank=given.get("root_rank", 0), reduceOp=op))
    _calling.direct = True
    try:
        work = method(group, *arguments)
    finally:
        _calling.direct = False
    if _calling.works is None:  # the operator was called by itself, as a traced graph does
        work = c10d._create_work_from_future(work.get_future())
    else:
        _calling.works.append(work)
    return work.boxed() if len(schema.returns) == 1 else (values[0], work.boxed())
