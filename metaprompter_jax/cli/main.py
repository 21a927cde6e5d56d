"""Picks the command, and turns errors and notices into plain messages."""

import atexit
import contextlib
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from metaprompter_jax.cli import classify, distill, export, fit, label, meta, serve, suggest
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.errors import InputError, Notice, TextsCut
from metaprompter_jax.escaping import printable
from metaprompter_jax.interrupts import Terminated, interruptible, stop_deadline
from metaprompter_jax.progress import show_progress
from metaprompter_jax.storage.locations import drop_damaged_entries
from metaprompter_jax.version import __version__


class Command(NamedTuple):
    summary: str
    define: Callable[[Flags], None]
    run: Callable[..., None]


COMMANDS = {
    "demo": Command("Fit and predict on a small example.", classify.demo_flags, classify.demo),
    "label": Command("Label texts on a local page.", label.label_flags, label.label),
    "suggest": Command("Choose rows to label.", suggest.suggest_flags, suggest.suggest),
    "fit": Command("Fit a classifier to a labelled file.", fit.fit_flags, fit.fit),
    "predict": Command("Label each row of a file.", classify.predict_flags, classify.predict),
    "evaluate": Command("Score on a labelled file.", classify.evaluate_flags, classify.evaluate),
    "distill": Command("Teach a faster student.", distill.distill_flags, distill.distill),
    "export": Command("Write a folder that runs without JAX.", export.export_flags, export.export),
    "serve": Command("Answer requests over HTTP.", serve.serve_flags, serve.serve),
    "meta-train": Command("Meta-learn a prompt pool.", meta.train_flags, meta.train),
    "meta-test": Command("Score a pool on sampled tasks.", meta.test_flags, meta.test),
}
_HELP = {"-h", "-help", "--help", "help"}


def main(argv: Sequence[str] | None = None) -> int:
    # Imports and tracing make millions of lasting objects, which each search for garbage walks.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    return run_plainly(lambda: _run(list(sys.argv[1:] if argv is None else argv)))


def run_plainly(job: Callable[[], None]) -> int:
    """Runs a job with progress bars, and a line for each notice or mistake. Gives the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with stop_deadline(), interruptible(), show_progress(), _plain_notices():
            job()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Keep Python from flushing again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(printable(f"error: {error}", keep="\n"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Terminated as stop:
        return stop.code
    return 0


def _run(arguments: list[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in _HELP:
        print("usage: metaprompter COMMAND [--flag=value ...]\n")
        print("\n".join(f"  {name:<12}{command.summary}" for name, command in COMMANDS.items()))
        print("\nRun `metaprompter COMMAND --help` for a command's flags.")
    elif name == "--version":
        print(__version__)
    elif name not in COMMANDS:
        raise InputError(f"Unknown command {name!r}. The commands are {', '.join(COMMANDS)}.")
    else:
        command, flags = COMMANDS[name], Flags()
        command.define(flags)
        if (_HELP - {"help"}) & set(rest):
            print(f"metaprompter {name}: {command.summary}\n\n{flags.help()}")
            return
        command.run(**flags.parse(rest))


@contextlib.contextmanager
def _plain_notices() -> Iterator[None]:
    """Prints each notice once, and sums the texts that were cut into one notice at the end."""
    cuts: list[TextsCut] = []
    shown: set[str] = set()

    def show(message: Warning | str, *details: object) -> None:
        if isinstance(message, TextsCut):
            cuts.append(message)
        elif not drop_damaged_entries(str(message)) and str(message) not in shown:
            shown.add(str(message))
            print(printable(f"notice: {message}", keep="\n"), file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        warnings.showwarning = show  # type: ignore[assignment]
        yield
        if cuts:
            show(str(TextsCut(sum(cut.count for cut in cuts), max(cut.limit for cut in cuts))))
