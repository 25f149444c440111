"""Runs what must happen before a process ends normally, in multiprocessing's workers too."""

import atexit
import os
import sys
import threading
from collections.abc import Callable

_LAST = -100  # multiprocessing runs its finalizers from the highest priority down

_hooks: list[Callable[[], None]] = []
_prepared: set[int] = set()


def at_exit(hook: Callable[[], None]) -> None:
    """Hooks run newest first, and must bear being run twice."""
    _hooks.append(hook)
    atexit.register(hook)


def was_interrupted() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def prepare_worker() -> None:
    """A forked worker ends with `os._exit`, which skips `atexit`."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None or os.getpid() in _prepared:
        return
    from multiprocessing.util import Finalize

    _prepared.add(os.getpid())
    Finalize(None, _finish_worker, exitpriority=_LAST)


def _awaited_threads() -> list[threading.Thread]:
    ours = (threading.current_thread(), threading.main_thread())
    return [thread for thread in threading.enumerate() if not thread.daemon and thread not in ours]


def _run_hooks() -> None:
    while threads := _awaited_threads():
        threads[0].join()
    for hook in reversed(_hooks):
        hook()


def _finish_worker() -> None:
    """Threads may outlive the worker's function, and some are told to stop only after this returns."""
    if _awaited_threads():
        threading.Thread(target=_run_hooks, name="mrc-exit").start()
    else:
        _run_hooks()
