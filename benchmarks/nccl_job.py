"""Ranks of NVIDIA's libnccl on lab hosts, with the doubles in no_gpu/ in place of a GPU."""

import atexit
import contextlib
import functools
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.case import Unavailable
from benchmarks.front_ends import Process, fetched, over_mrc
from mrc.lab import Lab

SOURCES = Path(__file__).parent / "no_gpu"
NO_GPU = {
    "NCCL_TOPO_FILE": str(SOURCES / "topology.xml"),
    "NCCL_ALGO": "Ring",
    "NCCL_PROTO": "Simple",
    "NCCL_IB_DISABLE": "1",
    "NCCL_DEBUG": "WARN",
    **{f"NCCL_{feature}_ENABLE": "0" for feature in ("RAS", "CUMEM", "CUMEM_HOST", "NVLS")},
}


@functools.cache
def _built() -> Path:
    if platform.machine() != "x86_64" or not shutil.which("cc"):
        raise Unavailable("needs x86-64 and a C compiler")
    folder = Path(tempfile.mkdtemp(prefix="mrc-no-gpu-"))
    atexit.register(shutil.rmtree, folder)
    compile_ = ["cc", "-O3", "-g", "-D_GNU_SOURCE", "-o"]
    subprocess.run(
        [*compile_, folder / "rank", "rank.c", "cuda.c", "kernel.c", "-ldl"], cwd=SOURCES, check=True
    )
    subprocess.run(
        [*compile_, folder / "libnvidia-ml.so.1", "-shared", "-fPIC", "nvml.c"], cwd=SOURCES, check=True
    )
    return folder


@contextlib.contextmanager
def nccl_job(
    lab: Lab,
    sizes: Sequence[int],
    seconds: float,
    *,
    sockets: bool = False,
    settings: Mapping[str, str] | Sequence[Mapping[str, str]] = {},
) -> Iterator[list[Process]]:
    """A rank on each host; no_gpu/rank.c says what it does. `settings` are variables, for all or for each."""
    library = os.environ.get("LIBNCCL") or fetched("nccl/nvidia/nccl/lib/libnccl.so.2")
    each = [settings] * len(lab.hosts) if isinstance(settings, Mapping) else settings
    with tempfile.NamedTemporaryFile() as identifier, contextlib.ExitStack() as stack:
        ranks = []
        for rank, host in enumerate(lab.hosts):
            command = [_built() / "rank", library, rank, len(lab.hosts), identifier.name, seconds]
            command += [size // 4 for size in sizes]
            environment = {
                **NO_GPU,
                "LD_LIBRARY_PATH": str(_built()),
                "NCCL_HOSTID": host.name,
                "NCCL_SOCKET_IFNAME": ",".join(nic.interface for nic in host.nics),
                **({"NCCL_NET": "Socket"} if sockets else {}),
                **each[rank],
            }
            ranks.append(
                stack.enter_context(
                    Process(host, command if sockets else over_mrc("nccl", command), environment)
                )
            )
        yield ranks
