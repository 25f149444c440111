"""Lets lazily negated and conjugated tensors, such as `z.conj().imag`, reach the Backend as they are.

torch's dispatcher would hand it copies, and so a result that is meant for such a tensor would be lost.
"""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from mrc.torch._calls import Calls
from mrc.torch._tracing import opaque_to_dynamo

_VIEWS = {"Negative": torch.Tensor.resolve_neg, "Conjugate": torch.Tensor.resolve_conj}


@functools.cache
def let_through() -> Any:
    """The kernels last as long as the result. Only a call with such a tensor reaches them."""
    library: Any = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call]
    for namespace, _, name in (each.partition("::") for each in torch._C._dispatch_get_all_op_names()):
        if namespace == "c10d":
            operator = getattr(torch.ops.c10d, name).default
            if "process_group" in (names := [each.name for each in operator._schema.arguments]):
                for key in _VIEWS:
                    kernel = functools.partial(_kernel, operator, names.index("process_group"), key)
                    library.impl(operator, kernel, key, with_keyset=True)
    return library


@opaque_to_dynamo
def _kernel(operator: Any, group_at: int, key: str, keys: Any, *values: Any) -> Any:
    group, cpu = dist.ProcessGroup.unbox(values[group_at]), torch.device("cpu")
    on_cpu = keys.has(torch.DispatchKey.CPU) and cpu in group._device_types
    if not (on_cpu and isinstance(group._get_backend(cpu), Calls)):
        values = tree_map_only(torch.Tensor, _VIEWS[key], values)  # as torch would have
    return operator.redispatch(keys.remove(getattr(torch.DispatchKey, key)), *values)
