"""conda-forge's MPICH and Open MPI on lab hosts, started by their launchers through a stand-in for ssh."""

import contextlib
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.front_ends import Process, fetched, over_mrc
from mrc.lab import Lab

PROGRAM = Path(__file__).with_name("mpi_rank.py")

# As after a login, the command has only what the launcher itself passes on.
_SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec nsenter --target "$(cat "$0.$host")" --net --mount unshare --uts env -i {login} \\
    sh -c 'hostname "host-$(echo $0 | tr . -)" && exec sh -c "$*"' "$host" "$@"
"""

_TCP = {
    "FI_PROVIDER": "tcp;ofi_rxm",
    "FI_TCP_IFACE": "p0",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
}


@contextlib.contextmanager
def mpi_job(
    lab: Lab,
    mpi: str,
    arguments: Sequence[object],
    *,
    tcp: bool = False,
    per_host: int = 1,
    settings: Mapping[str, str] = {},
) -> Iterator[Process]:
    """Runs Python with these arguments. The launcher uses the last plane, and `tcp` the first."""
    prefix, control = fetched(mpi), [host.nics[-1] for host in lab.hosts]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        login = {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "HOME": folder,
            "LD_LIBRARY_PATH": f"{prefix}/lib",
            "PYTHONPATH": os.pathsep.join(
                filter(None, [os.environ.get("PYTHONPATH"), str(fetched("python"))])
            ),
            "XDG_CONFIG_HOME": folder,
        }
        ssh = Path(folder, "ssh")
        ssh.write_text(_SSH.format(login=shlex.join(f"{name}={value}" for name, value in login.items())))
        ssh.chmod(0o700)
        for host, nic in zip(lab.hosts, control, strict=True):
            Path(f"{ssh}.{nic.ipv4}").write_text(
                str(stack.enter_context(Process(host, ["cat"], {})).child.pid)
            )
        hosts = ",".join(f"{nic.ipv4}:{per_host}" for nic in control)
        launch = {
            "mpich": f"-launcher ssh -launcher-exec {ssh} -localhost {control[0].ipv4} -hosts {hosts}",
            "openmpi": f"--allow-run-as-root --bind-to none --prtemca plm_ssh_agent {ssh} --host {hosts}"
            f" --prtemca prte_if_include {control[0].interface}",
        }[mpi].split()
        command = [prefix / "bin/mpiexec", *launch, "-n", len(control) * per_host, sys.executable, *arguments]
        environment = {**login, **(_TCP if tcp else {}), **settings}
        yield stack.enter_context(
            Process(lab.hosts[0], command if tcp else over_mrc("mpi", command), environment)
        )
