"""Lets processes load and compile side by side, and then be timed one at a time."""

import contextlib
import fcntl
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[Callable[[], None]]:
    """Yields `wait()`, which returns once no other process is at work inside such a block."""
    with (folder / "turns.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)

        def wait() -> None:
            fcntl.flock(file, fcntl.LOCK_UN)
            fcntl.flock(file, fcntl.LOCK_EX)

        yield wait
