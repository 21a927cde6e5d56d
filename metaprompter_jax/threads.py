"""Runs work side by side, where it mostly waits for a device, a compiler or a disk."""

import collections
import concurrent.futures
import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Argument = TypeVar("Argument")
Returned = TypeVar("Returned")


def map_in_threads(
    function: Callable[[Argument], Returned], items: Iterable[Argument], threads: int
) -> Iterator[Returned]:
    """Yields results in order. After an error or Ctrl-C, calls that have not begun are dropped."""
    if threads == 1:
        yield from map(function, items)
        return
    context, pool = contextvars.copy_context(), concurrent.futures.ThreadPoolExecutor(threads)
    try:
        yield from pool.map(lambda item: context.copy().run(function, item), items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def in_background(most_waiting: int) -> Iterator[Callable[..., None]]:
    """Yields `later(function, *arguments)`, which runs calls in a thread, in their order.

    A call's error is raised by a later one, or at the end of the block.
    """
    waiting = collections.deque[concurrent.futures.Future]()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:

        def later(function: Callable[..., None], *arguments: Any) -> None:
            while waiting and (len(waiting) >= most_waiting or waiting[0].done()):
                waiting.popleft().result()
            waiting.append(thread.submit(contextvars.copy_context().run, function, *arguments))

        try:
            yield later
        finally:
            for call in waiting:
                call.result()
