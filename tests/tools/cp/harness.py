import json
import os
import random
import stat
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

MIB = 1 << 20
MRC = str(Path(sysconfig.get_path("scripts"), "mrc"))
COMMAND = [sys.executable, "-m", "mrc.cli", "cp"]
HOST = "127.0.0.1"


def shell(folder, before=""):
    """Options for a remote shell that runs on this host, in `folder`, and joins its words as ssh does."""
    script = folder.parent / "rsh"
    script.write_text(f'#!/bin/sh\ncd "{folder}"; export HOME="$PWD"; shift\n{before}\neval "exec $*"\n')
    script.chmod(0o755)
    return ["-e", str(script), "--mrc-path", MRC, "--interfaces", "lo"]


def copy(*words, status=0, prefix=(), **options):
    done = subprocess.run([*prefix, *COMMAND, "--json", *words], capture_output=True, timeout=60, **options)
    assert done.returncode == status and b"Traceback" not in done.stderr, (done.stdout, done.stderr)
    return json.loads(done.stdout)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def picture(top):
    """All that a copy keeps."""
    found = {}
    for path in [top, *top.rglob("*")]:
        status = path.lstat()
        is_file = stat.S_ISREG(status.st_mode)
        contents = hash(path.read_bytes()) if is_file else path.is_symlink() and os.readlink(path)
        found[path.relative_to(top)] = status.st_mode, status.st_mtime_ns, contents
    return found


def partial_size(folder):
    try:
        return sum(path.stat().st_size for path in folder.glob(".*.mrc-part"))
    except FileNotFoundError:
        return 0


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
