"""Gives a contender a process, and so threads and a peak memory, of its own."""

import contextlib
import multiprocessing
import traceback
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


def run_apart(seconds: float, function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Returns the function's result and peak memory, from a process that gets so many seconds."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(theirs, function, *arguments))
    process.start()
    theirs.close()
    try:
        if not ours.poll(seconds):
            raise TimeoutError(f"It was stopped after {seconds:.0f} s.")
        error, result = ours.recv()
        process.join(5)  # Lets it clean up after itself.
    except EOFError:
        process.join()
        raise RuntimeError(f"Its process ended with code {process.exitcode}.") from None
    finally:
        process.kill()
        process.join()
    if error:
        raise RuntimeError(error)
    return result


def _answer(connection: Connection, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        connection.send((None, (function(*arguments), peak_gb())))
    except Exception:
        connection.send((traceback.format_exc(limit=-3), None))
