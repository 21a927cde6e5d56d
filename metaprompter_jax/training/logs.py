"""What a run shows of itself: `metrics.jsonl`, TensorBoard scalars, a curve and a trace."""

import contextlib
import json
from pathlib import Path
from typing import Any

import jax
import tensorboardX

from metaprompter_jax.plots.learning_curve import plot_learning_curve
from metaprompter_jax.storage.folders import PathLike, as_path, is_remote
from metaprompter_jax.storage.outputs import atomic_write
from metaprompter_jax.training import staging


class Logs(contextlib.ExitStack):
    """Starts afresh from `rows`, so a resumed run has no step twice.

    An object in a bucket cannot be appended to, so there the files are written locally and copied.
    """

    def __init__(self, output: PathLike, rows: list[dict[str, Any]]) -> None:
        super().__init__()
        self.rows: list[dict[str, Any]] = []
        self._output = as_path(output)
        self._folder = self.enter_context(staging.on_disk(output))
        _remove_scalars(self._folder)
        board, metrics = self._folder / "tensorboard", self._folder / "metrics.jsonl"
        self._board = self.enter_context(tensorboardX.SummaryWriter(str(board)))
        self._file = self.enter_context(metrics.open("w", encoding="utf-8"))
        self.callback(self._finish)
        for row in rows:
            self.add(row)

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        print(json.dumps(row), file=self._file, flush=True)
        for name in row.keys() - {"step"}:
            self._board.add_scalar(name, row[name], row["step"])

    def trace(self) -> contextlib.AbstractContextManager:
        return jax.profiler.trace(self._folder / "tensorboard")

    def publish(self) -> None:
        """Flushes the logs, and copies them to the bucket if the run is in one."""
        self._board.flush()
        if is_remote(self._output):
            _remove_scalars(self._output)
            staging.upload(self._folder, self._output)

    def _finish(self) -> None:
        if self.rows:
            with atomic_write(self._folder / "learning_curve.png") as scratch:
                plot_learning_curve(self.rows).savefig(scratch, format="png")
        self._board.close()
        self.publish()


def _remove_scalars(folder: Path) -> None:
    """Removes TensorBoard's event files, but not a profiler's trace beside them."""
    for stale in (folder / "tensorboard").glob("events.*"):
        stale.unlink()
