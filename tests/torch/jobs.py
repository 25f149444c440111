"""torch.distributed jobs for tests.

Ranks are forked from a server that has imported torch and done nothing else. A fresh import takes seconds,
and torch's thread pools do not survive a fork of the test process.
"""

import contextlib
import multiprocessing
import socket
from datetime import timedelta

import torch
import torch.distributed as dist

from mrc.torch._c10d import HAS_BACKEND  # noqa: F401
from tests.groups.ranks import TIMEOUT, free_port, on_all, processes

FORKSERVER = multiprocessing.get_context("forkserver")
FORKSERVER.set_forkserver_preload(
    ["tests.torch.shipped", "torch._dynamo", "torch._inductor.compile_fx"]
    + [f"torch.distributed.{name}" for name in ("fsdp", "checkpoint", "pipelining", "tensor.debug")]
)


def start(backend="mrc", timeout=TIMEOUT):
    torch.set_num_threads(1)
    dist.init_process_group(backend, timeout=timedelta(seconds=timeout))


@contextlib.contextmanager
def job(size, backend="mrc", **variables):
    """With `backend=None` the ranks have yet to call `start`."""
    variables |= {"MASTER_PORT": str(free_port(socket.SOCK_STREAM)), "GLOO_SOCKET_IFNAME": "lo"}
    with processes(size, FORKSERVER, **variables) as ranks:
        if backend:
            on_all(ranks, start, backend)
        yield ranks


def rank_tensor(*shape, dtype=torch.float32, salt=0):
    """Small whole numbers that differ between ranks, so sums are exact in any type and order."""
    generator = torch.Generator().manual_seed(100 * salt + dist.get_rank())
    return torch.randint(0, 5, shape, generator=generator).to(dtype)
