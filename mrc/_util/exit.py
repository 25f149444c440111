"""Runs what must happen before a process ends normally, in multiprocessing's workers too."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeAlias

Hook: TypeAlias = Callable[[BaseException | None], None]

_THREAD = "mrc-exit"

_hooks: dict[Hook, None] = {}
_watched_workers: set[int] = set()


def at_exit(hook: Hook) -> None:
    """Hooks run once, newest first, with the exception that ends the process. A forked child has none."""
    _hooks.setdefault(hook)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and os.getpid() not in _watched_workers:
        from multiprocessing.util import Finalize, is_exiting

        # A forked worker ends with os._exit, which skips atexit.
        _watched_workers.add(os.getpid())
        Finalize(None, _finish_worker, exitpriority=0)
        if is_exiting():  # this thread has outlived the worker's function, and the finalizers
            _finish_after_threads(None)


def cancel_at_exit(hook: Hook) -> None:
    _hooks.pop(hook, None)


def _awaited_threads() -> list[threading.Thread]:
    main = threading.main_thread()
    return [
        each
        for each in threading.enumerate()
        if not each.daemon and each is not main and each.name != _THREAD
    ]


def _run_hooks(cause: BaseException | None) -> None:
    while _hooks:
        try:
            _hooks.popitem()[0](cause)
        except KeyboardInterrupt as interrupt:  # the rest then abort instead of waiting
            cause = interrupt


def _run_after_threads(cause: BaseException | None) -> None:
    while threads := _awaited_threads():
        threads[0].join()
    _run_hooks(cause)


def _finish_after_threads(cause: BaseException | None) -> None:
    threading.Thread(target=_run_after_threads, args=(cause,), name=_THREAD, daemon=False).start()


def _finish_worker() -> None:
    """Threads may outlive the worker's function, and some are told to stop only after this returns."""
    if _awaited_threads():
        _finish_after_threads(sys.exception())
    else:
        _run_hooks(sys.exception())


atexit.register(lambda: _run_hooks(getattr(sys, "last_value", None)))
os.register_at_fork(after_in_child=_hooks.clear)
