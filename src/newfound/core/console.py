"""Notes and progress bars, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
LOG_INTERVAL_S = 20
Advance = Callable[[float], None]


def say(text: str) -> None:
    _console.print(text)


def unwatched(amount: float) -> None:
    """Stands in for a progress bar."""


@contextmanager
def progress(title: str, total: float) -> Iterator[Advance]:
    """Yield a function that advances a bar. Where standard error is a log, it writes a line now and then."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    live = _console.is_terminal
    with Progress(*columns, TimeRemainingColumn(), console=_console, transient=True, disable=not live) as bar:
        task = bar.add_task(title, total=total)
        logged = time.monotonic()

        def advance(amount: float) -> None:
            nonlocal logged
            bar.advance(task, amount)
            if not live and time.monotonic() - logged > LOG_INTERVAL_S:
                logged = time.monotonic()
                say(f"{title}: {bar.tasks[0].percentage:.0f}%")

        yield advance
