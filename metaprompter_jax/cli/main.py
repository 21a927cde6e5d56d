"""Picks the command, and turns errors and notices into plain messages."""

import atexit
import contextlib
import gc
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence

from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.errors import InputError, Notice, TextsCut
from metaprompter_jax.escaping import printable
from metaprompter_jax.interrupts import Terminated, interruptible, stop_deadline
from metaprompter_jax.progress import show_progress
from metaprompter_jax.storage.locations import drop_damaged_entries
from metaprompter_jax.version import __version__

# Each command's summary and function. Beside the function, NAME_flags defines its flags.
COMMANDS = {
    "demo": ("Fit and predict on a small example.", "classify:demo"),
    "label": ("Label texts on a local page.", "label:label"),
    "suggest": ("Choose rows to label.", "suggest:suggest"),
    "fit": ("Fit a classifier to a labelled file.", "fit:fit"),
    "predict": ("Label each row of a file.", "classify:predict"),
    "evaluate": ("Score on a labelled file.", "classify:evaluate"),
    "threshold": ("Save the confidence from which it answers.", "classify:threshold"),
    "distill": ("Teach a faster student.", "distill:distill"),
    "export": ("Write a folder that runs without JAX.", "export:export"),
    "serve": ("Answer requests over HTTP.", "serve:serve"),
    "meta-train": ("Meta-learn a prompt pool.", "meta:train"),
    "meta-test": ("Score a pool on sampled tasks.", "meta:test"),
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
        print("\n".join(f"  {name:<12}{summary}" for name, (summary, _) in COMMANDS.items()))
        print("\nRun `metaprompter COMMAND --help` for a command's flags.")
    elif name == "--version":
        print(__version__)
    elif name not in COMMANDS:
        raise InputError(f"Unknown command {name!r}. The commands are {', '.join(COMMANDS)}.")
    else:
        summary, function = COMMANDS[name]
        pkgutil.resolve_name(f"metaprompter_jax.cli.{function}_flags")(flags := Flags())
        if (_HELP - {"help"}) & set(rest):
            print(f"metaprompter {name}: {summary}\n\n{flags.help()}")
            return
        pkgutil.resolve_name(f"metaprompter_jax.cli.{function}")(**flags.parse(rest))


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
