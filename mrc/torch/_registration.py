"""What `init_process_group` and `new_group` call."""

from typing import Any

import torch.distributed as dist

from mrc.torch._backend import Backend
from mrc.torch._c10d import HAS_BACKEND
from mrc.torch._calls import NAME
from mrc.torch._options import Options
from mrc.torch._process_group import ProcessGroup
from mrc.torch._reconfigurable import ReconfigurableGroup

_default_options = Options()


def register() -> None:
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu"])


def _options_for(request: Any, given: object) -> Options:
    """A group of several backends gives each of them the same object, so it may be another's."""
    global _default_options
    if not request.global_ranks_in_group:
        _default_options = given if isinstance(given, Options) else Options()
    elif isinstance(given, Options):
        return given
    elif NAME not in dist.get_backend_config():
        return Options()
    return _default_options


def _create(request: Any, given: object = None) -> Any:
    options = _options_for(request, given)
    store, rank, timeout = request.store, request.group_rank, request.timeout
    global_ranks = request.global_ranks_in_group or list(range(request.group_size))
    if not HAS_BACKEND:
        return ProcessGroup(store, rank, len(global_ranks), timeout, options, global_ranks=global_ranks)
    if request.enable_reconfigure:
        return ReconfigurableGroup(request, options)
    backend = Backend.join(store, rank, global_ranks, timeout, options)
    backend.serve(request.process_group)
    return backend
