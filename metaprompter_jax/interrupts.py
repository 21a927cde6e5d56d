"""Makes Ctrl-C count even where Python would drop it.

An exception cannot leave a garbage-collection callback or a `__del__`, and JAX has such a callback.
"""

import _thread
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

_lost: list[threading.Timer] = []


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """An interrupt that is dropped in the block comes again soon, and at the latest at its end."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if not issubclass(unraisable.exc_type, KeyboardInterrupt):
            return usual(unraisable)
        # From another thread, since one that is raised here would be dropped too.
        _lost.append(timer := threading.Timer(0.05, _thread.interrupt_main))
        timer.start()

    sys.unraisablehook = hook
    try:
        yield
        raise_lost_interrupt()
    finally:
        sys.unraisablehook = usual
        while _lost:
            _lost.pop().cancel()


def raise_lost_interrupt() -> None:
    """Call it before a step that cannot be undone."""
    if _lost and threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt
