"""Progress bars on standard error, drawn only inside `show_progress()`."""

import contextlib
import contextvars
import datetime
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from metaprompter_jax.escaping import printable

_SECONDS_BETWEEN_LINES = 20
_display: contextvars.ContextVar[Progress | None] = contextvars.ContextVar("display", default=None)


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Shows a bar, with the time left, for any long work done inside the block.

    Returns:
        A context manager. Bars go to standard error.

    Example:
        >>> with show_progress():
        ...     predicted = classifier.predict(texts)
    """
    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
        speed_estimate_period=3600,  # One step can outlast the default window of 30 seconds.
    )
    with _using(display), display:
        yield


def no_bars() -> contextlib.AbstractContextManager[None]:
    """Hides the block's bars, for work that a bar around it already counts."""
    return _using(None)


@contextlib.contextmanager
def watched_bars() -> Iterator[Progress]:
    """Yields the block's bars undrawn, for another thread to show."""
    with _using(display := Progress(console=Console(quiet=True), disable=True)):
        yield display


@contextlib.contextmanager
def _using(display: Progress | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def say(message: str) -> None:
    """Logs a line of progress, if progress is being shown."""
    if display := _display.get():
        message = printable(message, keep="\n")
        display.console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextlib.contextmanager
def bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`. Where standard error is a file, the bar is an occasional line."""
    display = _display.get()
    if display is None:
        yield lambda count: None
        return
    task = display.add_task(description, total=total, completed=done)
    started = last_said = time.monotonic()
    first_done = 0

    def advance(count: int) -> None:
        nonlocal done, first_done, started, last_said
        done += count
        display.advance(task, count)
        now = time.monotonic()
        if not first_done:  # It waited for compiling or caching, so it says nothing of the pace.
            first_done, started = done, now
        is_due = now - last_said > _SECONDS_BETWEEN_LINES
        if display.disable and is_due and first_done < done < total:
            pace = (now - started) / (done - first_done)
            left = datetime.timedelta(seconds=round(pace * (total - done)))
            say(f"{description} {done}/{total}, {left} left")
            last_said = now

    try:
        yield advance
    finally:
        display.remove_task(task)
