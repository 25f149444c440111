"""Runs pytest under Debian's kernel in QEMU, with no network and the host's files read-only.

By hand: `python -m tests.guest.runner tests/guest/inside -k vlan`. The words are pytest's.
"""

import compileall
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.guest import image

TOOLS = (*image.TOOLS, "qemu-system-x86_64")
TREE = Path(__file__).resolve().parents[2]

# Skips fail inside, as in CI: the guest exists to run what the host cannot.
_ENVIRONMENT = {"MRC_GUEST": "1", "CI": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
_PYTEST = (sys.executable, "-m", "pytest", "-p", "pytest_timeout", "-p", "no:cacheprovider")


@dataclass(frozen=True)
class Outcome:
    status: int | None  # pytest's exit status; None if the guest crashed or ran out of time
    passed: list[str]
    failed: list[str]
    output: str


def _script(modules, words):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
    variables = {**_ENVIRONMENT, "PATH": path, "TMPDIR": "/run/tmp", "HOME": "/run/tmp", "LANG": "C.UTF-8"}
    modprobe = (
        f'#!/run/busybox sh\nexec /run/busybox chroot {shlex.quote(str(modules))} busybox modprobe "$@"'
    )
    lines = [
        f"echo {shlex.quote(modprobe)} >/run/modprobe",
        "/run/busybox chmod +x /run/modprobe",
        "echo /run/modprobe >/proc/sys/kernel/modprobe",
        "export " + shlex.join(f"{name}={value}" for name, value in variables.items()),
        f"cd {shlex.quote(str(TREE))}",
        shlex.join([*_PYTEST, "--junitxml=/run/job/results.xml", *words]) + " >/run/job/output 2>&1",
        "echo $? >/run/job/status",
        "/run/busybox poweroff -f",
    ]
    return "\n".join(lines) + "\n"


def _qemu(files, job):
    return [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "1024", "-smp", "1"),
        *("-nic", "none", "-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{job}/console"),
        *("-kernel", files / "vmlinux", "-initrd", files / "initramfs.cpio"),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check"),
        *("-virtfs", "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap"),
        *("-virtfs", f"local,path={job},mount_tag=job,security_model=none"),
    ]


def _compile(words):
    """Leave bytecode behind, since the guest compiles slowly and cannot save the result."""
    compileall.compile_dir(TREE / "mrc", quiet=2)
    environment = {**os.environ, **_ENVIRONMENT, "PYTHONDONTWRITEBYTECODE": ""}
    command = [*_PYTEST, "--collect-only", *words]
    subprocess.run(command, cwd=TREE, env=environment, capture_output=True, timeout=120)


def read_outcome(job, note=""):
    """What a guest left in its job directory."""

    def text(name):
        return (job / name).read_text(errors="replace") if (job / name).exists() else ""

    if not text("status").strip():
        return Outcome(None, [], [], f"{text('output')}\n{text('console')}\nthe guest did not finish: {note}")
    passed, failed = [], []
    for case in ElementTree.fromstring(text("results.xml") or "<none/>").iter("testcase"):
        bad = any(child.tag in ("failure", "error", "skipped") for child in case)
        (failed if bad else passed).append(f"{case.get('classname')}::{case.get('name')}")
    return Outcome(int(text("status")), passed, failed, text("output"))


def run(words, timeout=300):
    """Boot once, run `pytest WORDS` from the top of the tree, and power off."""
    files = image.fetch()
    _compile(words)
    with tempfile.TemporaryDirectory(prefix="mrc-guest-") as name:
        job = Path(name)
        (job / "script").write_text(_script(files / "root", words))
        try:
            done = subprocess.run(_qemu(files, job), capture_output=True, text=True, timeout=timeout)
            return read_outcome(job, done.stderr or "it crashed")
        except subprocess.TimeoutExpired:
            return read_outcome(job, f"stopped after {timeout} s")


if __name__ == "__main__":
    outcome = run(sys.argv[1:])
    print(outcome.output)
    sys.exit(1 if outcome.status is None else outcome.status)
