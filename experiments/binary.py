"""What the binaries share: their common flags, their result files and their output."""

import contextlib
import dataclasses
import io
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags, logging

from experiments import provenance
from metaprompter_jax.cli.main import run_plainly
from metaprompter_jax.cli.processes import joined
from metaprompter_jax.errors import notify
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.settings.meta_training import Cluster, explained
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.storage.outputs import atomic_write

RESULTS = Path(__file__).parent / "results"

RAW_DIR = flags.DEFINE_string("raw_dir", None, "The datasets' raw files. Default: download them.")
OUTPUT = flags.DEFINE_string("output", None, "The JSON file. Default: in experiments/results.")
RUN = flags.DEFINE_boolean("run", True, "With --norun, only show what is on record.")
_DEFINE = {str: flags.DEFINE_string, int: flags.DEFINE_integer, bool: flags.DEFINE_boolean}
_CLUSTER = [
    _DEFINE[type(field.default)](field.name, field.default, explained(field))
    for field in dataclasses.fields(Cluster)
]


def from_first(text: str) -> str:
    """Returns process 0's text, since hosts share no disk. All must ask together."""
    # Asking JAX for its processes would claim the accelerator, which a benchmark's child needs.
    return Devices().first_text(text) if jax.distributed.is_initialized() else text


class Records:
    """A result file, which lets a binary resume. A cell is known by all of its settings."""

    def __init__(
        self, name: str, module: str, complete: Callable[[dict[str, Any]], dict[str, Any]] = dict
    ) -> None:
        """Reads the file. `complete` fills in a cell's defaults before two are compared."""
        self.path = Path(OUTPUT.value or RESULTS / f"{name}.json")
        self._complete = complete
        self._origin = provenance.origin(module)
        stored = self.path.read_text("utf-8") if self.path.exists() else "[]"
        self._records = json.loads(from_first(stored))
        self._stored_count = len(self._records)

    def get(
        self, cell: dict[str, Any], measure: Callable[[], dict[str, Any] | None]
    ) -> dict[str, Any] | None:
        """Returns the cell's record. If there is none, `measure` makes one, which is stored."""
        for index, record in enumerate(self._records):
            if self._complete(record["cell"]) == self._complete(cell):
                if RUN.value and index < self._stored_count:
                    notify(
                        f"Results that {self.path} already holds are not measured again. "
                        "To measure them, give --output a new file."
                    )
                return record
        if not (RUN.value and (figures := measure())):
            return None
        # Compiled code holds thousands of memory maps a cell, and Linux gives a process 65,530.
        jax.clear_caches()
        figures = json.loads(from_first(json.dumps(figures)))  # So that all choose alike from here.
        self._records.append({"cell": cell, **self._origin, **figures})
        with atomic_write(self.path) as scratch:
            scratch.write_text("[\n" + ",\n".join(map(json.dumps, self._records)) + "\n]\n")
        return self._records[-1]


def choices(
    name: str, allowed: list[str], meaning: str, default: list[str] | None = None
) -> flags.FlagHolder:
    """Defines a flag that lists some of `allowed`: by default, all."""
    options = f"Choose from: {', '.join(allowed)}."
    flag = flags.DEFINE_list(
        name, default or allowed, f"{meaning} {options}", module_name=sys.argv[0]
    )
    flags.register_validator(name, lambda names: names and set(names) <= set(allowed), options)
    return flag


def print_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def run(main: Callable[[], None]) -> None:
    """Runs a binary as the `metaprompter` command is run: with progress and plain messages.

    On several hosts every process runs `main`, and only process 0's output is kept.
    """

    def on_cluster() -> None:
        with joined(Cluster(**{flag.name: flag.value for flag in _CLUSTER})) as is_first:
            if is_first:
                return main()
            with (
                tempfile.TemporaryDirectory() as scratch,
                contextlib.redirect_stdout(io.StringIO()),
            ):
                flags.FLAGS.output = f"{scratch}/output"
                main()

    def parsed(argv: list[str]) -> int:
        if len(argv) > 1:
            raise app.UsageError(f"Unexpected argument {argv[1]!r}.")
        logging.set_verbosity(logging.WARNING)
        enable_compilation_cache()
        return run_plainly(on_cluster)

    app.run(parsed)
