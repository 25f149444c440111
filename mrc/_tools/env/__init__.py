"""`mrc env`: the shell commands that let other programs find what this package ships."""

import argparse
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from mrc import Error

__all__ = ["configure", "run"]

_LIB = Path(str(files("mrc")), "lib")
_PROVIDER = _LIB / "libfabric" / "libmrc-fi.so"


def _set(variable: str, value: str) -> str:
    return f"export {variable}={shlex.quote(value)}"


def _prepend(variable: str, folder: Path) -> str:
    if ":" in str(folder):
        raise Error(f"{variable} cannot hold {str(folder)!r}; install mrc in a path with no colon")
    # An empty entry would put the working directory on the path.
    return f'{_set(variable, str(folder))}"${{{variable}:+:${variable}}}"'


def _c() -> list[str]:
    return [_prepend("PKG_CONFIG_PATH", _LIB / "pkgconfig"), _prepend("LD_LIBRARY_PATH", _LIB)]


def _nccl() -> list[str]:
    return [
        _prepend("LD_LIBRARY_PATH", _LIB),  # NCCL 2.20 takes no path to a plugin
        _set("NCCL_NET_PLUGIN", "mrcudp"),
        _set("NCCL_NET", "mrcudp"),  # without it, a plugin that fails gives way to sockets
        _set("MRC_PYTHON", sys.executable),  # reads MRC_PROFILE for the plugin
    ]


def _mpi() -> list[str]:
    if not _PROVIDER.exists():
        raise Error(
            "this mrc was built without libfabric's headers. Install them (Debian, Ubuntu: libfabric-dev; "
            "Fedora, RHEL: libfabric-devel), then install mrc again with pip's --force-reinstall and "
            "--no-cache-dir"
        )
    return [
        _prepend("FI_PROVIDER_PATH", _PROVIDER.parent),
        _set("FI_PROVIDER", "mrc"),
        _set("MRC_PYTHON", sys.executable),
        _set("MPIR_CVAR_CH4_NETMOD", "ofi"),
        _set("OMPI_MCA_pml", "cm"),
        _set("OMPI_MCA_mtl", "ofi"),
        _set("OMPI_MCA_btl", "self,sm,ofi"),  # one-sided calls would take TCP or UCX
        _set("OMPI_MCA_osc", "^ucx"),
        _set("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,FI_*,MRC_*"),  # what goes to other hosts
        _set("OMPI_MCA_opal_common_ofi_provider_include", "mrc"),
    ]


_TARGETS = {"c": _c, "nccl": _nccl, "mpi": _mpi}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        choices=_TARGETS,
        help="c: build and run against libmrc-transport; nccl, mpi: run such jobs over mrc",
    )
    parser.epilog = 'Use it as: eval "$(mrc env nccl)"'


def run(arguments: argparse.Namespace) -> int:
    try:
        print("\n".join(_TARGETS[arguments.target]()))
    except Error:
        print("false")  # so that the eval fails, and a job script does not go on without mrc
        raise
    return 0
