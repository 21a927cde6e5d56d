"""What a run shows of itself: `metrics.jsonl`, TensorBoard scalars, a curve and a trace."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

import jax
import tensorboardX

from metaprompter_jax.plots.learning_curve import plot_learning_curve
from metaprompter_jax.storage import PathLike, as_path


class Logs(contextlib.ExitStack):
    """Starts afresh from `rows`, so a resumed run has no step twice.

    An object in a bucket cannot be appended to, so there the files are written locally and copied.
    """

    def __init__(self, output: PathLike, rows: list[dict[str, Any]]) -> None:
        super().__init__()
        self.rows: list[dict[str, Any]] = []
        self._output = as_path(output)
        is_local = isinstance(self._output, Path)
        self._folder = Path(
            output if is_local else self.enter_context(tempfile.TemporaryDirectory())
        )
        _remove_scalars(self._folder)
        self._board = self.enter_context(
            tensorboardX.SummaryWriter(str(self._folder / "tensorboard"))
        )
        self._file = self.enter_context(
            (self._folder / "metrics.jsonl").open("w", encoding="utf-8")
        )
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
        self._board.flush()
        if isinstance(self._output, Path):
            return
        _remove_scalars(self._output)
        for path in filter(Path.is_file, self._folder.rglob("*")):
            target = self._output / path.relative_to(self._folder).as_posix()
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes())

    def _finish(self) -> None:
        if self.rows:
            plot_learning_curve(self.rows).savefig(self._folder / "learning_curve.png")
        self._board.close()
        self.publish()


def _remove_scalars(folder: Path) -> None:
    """A profiler's trace lies beside them, and stays."""
    for stale in (folder / "tensorboard").glob("events.*"):
        stale.unlink()
