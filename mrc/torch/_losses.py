"""Which ranks a group has lost."""

import operator
from typing import Any

import torch
import torch.distributed as dist

from mrc._transport import Timeout, seconds
from mrc.torch._calls import Calls


def lost_ranks(
    group: dist.ProcessGroup | None = None, *, timeout: Timeout = None, min_size: int | None = None
) -> list[int]:
    """Aborts `group`, and gives its ranks that have died, frozen or left, numbered as in the group.

    All the others call it, within `timeout` or else the group's, and get the same list. It refuses if fewer
    than `min_size` are left, or by default if as many may merely be cut off, and may then be called again.
    """
    if min_size is not None and operator.index(min_size) < 1:
        raise ValueError(f"min_size is {min_size}, but a group has at least one rank")
    group = dist.group.WORLD if group is None else group
    found: Any = group._get_backend(torch.device("cpu")) if isinstance(group, dist.ProcessGroup) else None
    backend = getattr(found, "wrapped_pg", found)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    if not isinstance(backend, Calls):
        raise ValueError(f"{group!r} is not a group of this rank's with the mrc backend")
    return backend._lost_ranks(None if timeout is None else seconds(timeout), min_size)
