"""Importing this module adds the backend "mrc" to torch.distributed."""

from mrc.torch._losses import lost_ranks
from mrc.torch._options import Options
from mrc.torch._process_group import ProcessGroup
from mrc.torch._registration import register as _register  # also the `torch.distributed.backends` entry point

__all__ = ["Options", "ProcessGroup", "lost_ranks"]

_register()
