"""Importing this module adds the backend "mrc" to torch.distributed."""

import torch.distributed as dist

from mrc.torch._options import Options
from mrc.torch._process_group import NAME, create

__all__ = ["Options"]


def _register() -> None:
    """Also the target of the `torch.distributed.backends` entry point."""
    dist.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu"])


_register()
