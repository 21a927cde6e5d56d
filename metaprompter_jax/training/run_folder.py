"""The output folder of a meta-training run."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from metaprompter_jax import storage
from metaprompter_jax.errors import InputError
from metaprompter_jax.plots.learning_curve import plot_learning_curve


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Holds the folder against other runs, and yields a function that logs one step's metrics.

    However the run ends, what was logged is then drawn.
    """
    storage.check_target(folder, "pool")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another meta-train run is writing to {folder}.") from None
        if (folder / "pool.json").exists():
            raise InputError(f"{folder} already holds a pool. Choose another folder, or remove it.")
        metrics = stack.enter_context((folder / "metrics.jsonl").open("w", encoding="utf-8"))
        stack.callback(_draw_curve, folder)
        yield lambda row: print(json.dumps(row), file=metrics, flush=True)


def _draw_curve(folder: Path) -> None:
    if lines := (folder / "metrics.jsonl").read_bytes().splitlines():
        plot_learning_curve(list(map(json.loads, lines))).savefig(folder / "learning_curve.png")
