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
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


@contextlib.contextmanager
def no_bars() -> Iterator[None]:
    """For work that is already counted by a bar around it."""
    token = _display.set(None)
    try:
        yield
    finally:
        _display.reset(token)


@contextlib.contextmanager
def watched_bars() -> Iterator[Progress]:
    """Yields the block's bars undrawn, for another thread to show."""
    display = Progress(console=Console(quiet=True), disable=True)
    token = _display.set(display)
    try:
        yield display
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
    started = said = time.monotonic()
    first = 0

    def advance(count: int) -> None:
        nonlocal done, first, started, said
        done += count
        display.advance(task, count)
        now = time.monotonic()
        if not first:  # It waited for compiling or caching, so it says nothing of the pace.
            first, started = done, now
        if display.disable and now - said > _SECONDS_BETWEEN_LINES and first < done < total:
            pace = (now - started) / (done - first)
            left = datetime.timedelta(seconds=round(pace * (total - done)))
            say(f"{description} {done}/{total}, {left} left")
            said = now

    try:
        yield advance
    finally:
        display.remove_task(task)
