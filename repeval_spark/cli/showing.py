"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from repeval_spark import progress
from repeval_spark.progress import printable


class Lines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.started = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        print(f"[{record.created - self.started:5.0f} s] {printable(record.getMessage())}", file=sys.stderr, flush=True)

    def finish(self) -> None:
        """A log needs no clearing."""


class Bar(Lines):
    def __init__(self) -> None:
        super().__init__()
        doing = TextColumn(
            "{task.description}", markup=False, table_column=Column(no_wrap=True, overflow="ellipsis", ratio=1)
        )
        place = TextColumn("{task.fields[place]}", markup=False)
        columns = TimeElapsedColumn(), BarColumn(20), place, doing
        self.bar = Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            expand=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self.task = self.bar.add_task("", total=None, place="")

    def emit(self, record: logging.LogRecord) -> None:
        message, place = printable(record.getMessage()), getattr(record, "place", None)
        if record.levelno > logging.INFO or message.startswith(("Saved", "Wrote")):  # worth keeping on the screen
            self.bar.console.print(message, markup=False, highlight=False, emoji=False)
            return
        self.bar.tasks[0].total = place and place[1]
        self.bar.update(
            self.task,
            description=message,
            completed=place[0] - 1 if place else 0,
            place=f"{place[0]} of up to {place[1]}" if place else "",
        )
        self.bar.start()
        self.bar.refresh()

    def finish(self) -> None:
        self.bar.stop()


@contextmanager
def progress_shown(quiet: bool) -> Iterator[None]:
    handler, level = Bar() if sys.stderr.isatty() and not quiet else Lines(), progress.log.level
    progress.log.addHandler(handler)
    progress.log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        handler.finish()
        progress.log.removeHandler(handler)
        progress.log.setLevel(level)
