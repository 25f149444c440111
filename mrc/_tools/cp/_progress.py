"""The progress bar."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from mrc._tools.cp._tally import Tally
from mrc._util.units import format_rate

_REFRESH_SECONDS = 0.2


@contextmanager
def progress_bar(tally: Tally) -> Iterator[None]:
    columns = BarColumn(), TaskProgressColumn(), DownloadColumn(binary_units=True)
    rate, finished = TextColumn("{task.description}"), threading.Event()
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    bar = Progress(*columns, rate, TimeRemainingColumn(), console=console, auto_refresh=False, transient=True)
    task = bar.add_task("", total=None)

    def refresh() -> None:
        sent, speed = 0, 0.0
        while not finished.wait(_REFRESH_SECONDS):
            counts = tally.counts
            latest, sent = (counts.bytes_sent - sent) * 8 / _REFRESH_SECONDS, counts.bytes_sent
            speed = (3 * speed + latest) / 4 if speed else latest
            done = sent + counts.bytes_skipped
            bar.update(
                task, description=format_rate(speed), completed=done, total=counts.bytes_total, refresh=True
            )

    thread = threading.Thread(target=refresh)
    with bar:
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
