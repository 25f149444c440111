"""Takes a ProcessGroup's calls through torch's dispatcher, when something there has to see them.

That is a mode, such as CommDebugMode or make_fx's, or a tensor that wraps another, such as the output of a
parallel layer. torch's kernels end at a C++ backend, which this group lacks. So an operator's first such call
puts a kernel in front of torch's, to bring the call back. Other calls go straight to the group.
"""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _create_work_from_future

from mrc.torch._call_options import CallOptions
from mrc.torch._calls import Calls
from mrc.torch._tracing import opaque_to_dynamo

T = TypeVar("T", bound=type)

_OPERATORS = {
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
# Besides tensors, the arguments that an operator and its method share, in the same order.
_SHARED = ("output_split_sizes", "input_split_sizes", "dst", "src", "tag")
_PLAIN = (Tensor, torch.nn.Parameter)
_NOTHING = torch.empty(0, device="cpu")  # a barrier's tensor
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
        if inspect.isfunction(method) and method.__name__ in _OPERATORS:
            setattr(group, name, _either_way(method))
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
    return getattr(torch.ops.c10d, _OPERATORS[method.__name__]).default


def _is_shared(method: Callable[..., Any], argument: Any) -> bool:
    is_data = "Tensor" in str(argument.type) and argument.name != "sparse_indices"
    return (is_data and method is not Calls.barrier) or argument.name in _SHARED


def _in_long_form(value: Any, kind: str) -> Any:
    """The short forms of a method leave out the outer list."""
    if kind == "List[int]":
        return list(value or ())
    if kind == "List[List[Tensor]]" and value and isinstance(value[0], Tensor):
        return [value]
    return [value] if kind == "List[Tensor]" and isinstance(value, Tensor) else value


def _dispatch(method: Callable[..., Any], group: Any, arguments: Any, named: Any) -> Any:
    _bring_back(method)
    bound = inspect.signature(method).bind(group, *arguments, **named)
    bound.apply_defaults()
    options = CallOptions(*bound.arguments.pop("given", ()), **bound.arguments.pop("named", {}))
    shared = iter(list(bound.arguments.values())[1:])
    others = {
        "process_group": group.boxed(),
        "reduce_op": options.reduce_op.boxed(),
        "root_rank": options.root,
        "root_tensor": 0,
        "sparse_indices": None,
        "async_op": True,
        "timeout": -1 if options.timeout is None else max(round(options.timeout * 1000), 1),
        "device_ids": [],
        "tensor": _NOTHING,
    }
    operator = _operator(method)
    values = [
        _in_long_form(next(shared), str(each.type)) if _is_shared(method, each) else others[each.name]
        for each in operator._schema.arguments
    ]
    outer, _calling.works = _calling.works, []
    try:
        result = operator(*values)
        return dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
    finally:
        _calling.works = outer


def _bring_back(method: Callable[..., Any]) -> None:
    operator = _operator(method)
    with _libraries_lock, warnings.catch_warnings():
        if method.__name__ not in _libraries:
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library = _libraries[method.__name__] = torch.library.Library("c10d", "IMPL")
            for key in ["CPU", "SparseCPU"] if method is Calls.allreduce else ["CPU"]:
                kernel = functools.partial(_kernel, method, torch.library.get_kernel(operator, key))
                library.impl(operator, kernel, key, with_keyset=True)


@opaque_to_dynamo
def _kernel(method: Callable[..., Any], original: Any, keys: Any, *values: Any) -> Any:
    schema = _operator(method)._schema
    given = {each.name: value for each, value in zip(schema.arguments, values, strict=False)}
    group = dist.ProcessGroup.unbox(given["process_group"])
    if not isinstance(group, Calls):
        return original.call_boxed(keys, *values)
    arguments = [given[each.name] for each in schema.arguments if _is_shared(method, each)]
    if "tag" not in given:
        op = dist.ReduceOp.unbox(given["reduce_op"]) if "reduce_op" in given else dist.ReduceOp.SUM
        timeout = given.get("timeout", -1) * _MILLISECOND
        arguments.append(SimpleNamespace(timeout=timeout, rootRank=given.get("root_rank", 0), reduceOp=op))
    _calling.direct = True
    try:
        work = method(group, *arguments)
    finally:
        _calling.direct = False
    if _calling.works is None:  # the operator was called by itself, as a traced graph does
        work = _create_work_from_future(work.get_future())
    else:
        _calling.works.append(work)
    return work.boxed() if len(schema.returns) == 1 else (values[0], work.boxed())
