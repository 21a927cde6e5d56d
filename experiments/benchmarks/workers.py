"""Gives a contender a process, and so threads and a peak memory, of its own."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from experiments.provenance import peak_gb


@contextlib.contextmanager
def worker(kind: type, *arguments: Any) -> Iterator[Callable[..., Any]]:
    """Yields `ask(method, *arguments)`, which waits for its answer, so only one worker is busy."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, kind, *arguments), daemon=True)
    process.start()
    theirs.close()

    def ask(*request: Any) -> Any:
        ours.send(request)
        return ours.recv()

    ask("peak")  # Waits until it has loaded.
    yield ask
    ours.send(None)
    process.join()


def serve(connection: Connection, kind: type, *arguments: Any) -> None:
    """Answers (method, arguments) requests until it is sent None."""
    contender = kind(*arguments)
    while request := connection.recv():
        method, *rest = request
        connection.send(peak_gb() if method == "peak" else getattr(contender, method)(*rest))
