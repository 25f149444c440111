"""Ends the processes left inside a lab. Also a script that does so if the lab's owner is killed.

The script runs without site-packages, so this file imports only the standard library.
"""

import os
import select
import signal
import sys
import time


def _is_inside(pid: str, namespaces: set[int]) -> bool:
    try:
        return os.stat(f"/proc/{pid}/ns/net").st_ino in namespaces
    except OSError:
        return False


def reap(descriptors: list[int]) -> None:
    """Kill every other process in these namespaces. Holding them open keeps their numbers from reuse."""
    namespaces = {os.fstat(descriptor).st_ino for descriptor in descriptors}
    for _ in range(500):  # Again and again, because a victim may be forking.
        others = (pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != os.getpid())
        victims = [int(pid) for pid in others if _is_inside(pid, namespaces)]
        if not victims:
            return
        for victim in victims:
            try:
                os.kill(victim, signal.SIGKILL)
            except ProcessLookupError:
                continue
        time.sleep(0.004)


if __name__ == "__main__":
    owner, *held = map(int, sys.argv[1:])
    watch = select.poll()
    watch.register(owner, select.POLLIN)
    watch.poll()
    reap(held)
