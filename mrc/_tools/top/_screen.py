"""The live view: it takes over the terminal, and obeys keys."""

import contextlib
import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator

from rich.console import Console

from mrc._tools.admin_client import Busy
from mrc._tools.top._view import render
from mrc._tools.top._watch import Watch

_KEY = re.compile(rb"\x1b[\[O].|.", re.DOTALL)
_MOVES = {b"j": 1, b"\x1b[B": 1, b"\x1bOB": 1, b"k": -1, b"\x1b[A": -1, b"\x1bOA": -1}
_RESIZE_SECONDS = 0.2  # between looks at the terminal's size


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """Gives the descriptor, if there is one, from which keys come singly and unechoed."""
    if sys.stdin is None or not sys.stdin.isatty():
        yield []
        return
    descriptor = sys.stdin.fileno()
    before = termios.tcgetattr(descriptor)
    try:
        tty.setcbreak(descriptor)
        yield [descriptor]
    finally:
        with contextlib.suppress(termios.error):  # after a hang-up
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)


def _handle_keys(watch: Watch, typed: bytes) -> bool:
    """Returns whether to go on."""
    keys = _KEY.findall(typed)
    if not keys or b"q" in keys:
        return False
    watch.first_map += keys.count(b"m") + keys.count(b"\t")
    if steps := sum(_MOVES.get(key, 0) for key in keys):
        watch.move(steps)
    return True


def show(watch: Watch, console: Console, interval: float) -> None:
    """Returns when the user quits."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    due, drawn_at_size = time.monotonic() + min(interval, 0.25), None
    with _keyboard() as keyboard, console.screen() as screen:
        footer = "q quit   up/down connection   m next map" if keyboard else "Ctrl-C quit"
        while True:
            wait = min(_RESIZE_SECONDS, max(0.0, due - time.monotonic()))
            try:
                if select.select(keyboard, [], [], wait)[0]:
                    drawn_at_size = None
                    if not _handle_keys(watch, os.read(keyboard[0], 256)):
                        return
                if time.monotonic() >= due:
                    drawn_at_size = None
                    watch.refresh()
                    watch.notice, due = "", time.monotonic() + interval
            except Busy:
                watch.notice = "no answer: the process is stopped or holds the GIL"
            if drawn_at_size != (size := console.size):
                drawn_at_size = size
                screen.update(render(watch, *size, unicode=not console.options.ascii_only, footer=footer))
