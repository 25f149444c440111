"""A real sshd on a lab host, with its keys, its configuration and its user's home in one folder."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from benchmarks.case import RunFailed, Unavailable
from mrc.lab import Host

# sshd insists on /run/sshd, which it gets in a mount namespace of its own.
_START = 'mount -t tmpfs tmpfs /run && mkdir /run/sshd && exec "$0" -D -e -f "$1"'


def start_sshd(folder: Path, hosts: Mapping[str, Host]) -> dict[str, str]:
    """Returns an environment in which `ssh NAME` logs in to `folder/NAME`. The servers end with the lab."""
    sshd, ssh = shutil.which("sshd"), shutil.which("ssh")
    if sshd is None or ssh is None:
        raise Unavailable("ssh and sshd are not on PATH")
    key, known, settings = folder / "key", folder / "known_hosts", folder / "ssh_config"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    known.write_text(f"* {key.with_suffix('.pub').read_text()}")
    settings.write_text(
        "".join(f"Host {name}\nHostName {host.ipv4}\n" for name, host in hosts.items())
        + f"Host *\nIdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile {known}\nBatchMode yes\n"
        + "KexAlgorithms curve25519-sha256\n"
    )
    for name, host in hosts.items():
        home, configuration = folder / name, folder / f"{name}.config"
        home.mkdir()
        configuration.write_text(
            f"ListenAddress {host.ipv4}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nPidFile none\n"
            f"StrictModes no\nPasswordAuthentication no\nPermitUserRC no\nSetEnv HOME={home}\n"
            'ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"\n'
        )
        server = host.popen(
            ["unshare", "-m", "sh", "-c", _START, sshd, configuration], stderr=subprocess.PIPE
        )
        assert server.stderr
        if b"listening" not in (line := server.stderr.readline()):
            raise RunFailed(f"sshd did not start: {line!r}")
    wrapper = folder / "bin" / "ssh"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([ssh, "-F", str(settings)])} "$@"\n')
    wrapper.chmod(0o755)
    return {**os.environ, "PATH": f"{wrapper.parent}:{os.environ['PATH']}"}
