"""The folder of a run: who may write to it, with which settings, and its latest checkpoint."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import orbax.checkpoint as ocp

from metaprompter_jax import storage
from metaprompter_jax.errors import InputError
from metaprompter_jax.storage import PathLike, as_path
from metaprompter_jax.training.step import Stepper

Metrics = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    """Where a run stands. A checkpoint holds this beside the arrays."""

    steps: int = 0
    """Outer steps taken."""
    best_step: int = 0
    """The step of the pool that was kept."""
    valid_accuracy: float | None = None
    """That pool's accuracy on the validation tasks, if there were any."""
    checks_without_gain: int = 0
    finished: bool = False
    """False if the run was asked to stop before its end."""


class Checkpoints:
    """A checkpoint appears by one rename, and only then is the one before it removed.

    It holds the metrics too, so that the log can be cut back to exactly its step. All processes
    make every call together.
    """

    def __init__(self, folder: PathLike, stepper: Stepper) -> None:
        self._folder, self._stepper = as_path(folder).resolve() / "checkpoints", stepper
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        self._manager = ocp.CheckpointManager(str(self._folder), options=options)

    def save(self, state: TrainingResult, metrics: Metrics) -> None:
        progress = {"state": dataclasses.asdict(state), "metrics": metrics}
        parts = ocp.args.Composite(
            arrays=ocp.args.StandardSave(self._arrays()), progress=ocp.args.JsonSave(progress)
        )
        self._manager.save(state.steps, args=parts)

    def restore(self) -> tuple[TrainingResult, Metrics]:
        """Puts the arrays into the stepper, on however many devices it now has."""
        if (step := self._manager.latest_step()) is None:
            return TrainingResult(), []
        like = jax.tree.map(ocp.utils.to_shape_dtype_struct, self._arrays())
        parts = ocp.args.Composite(
            arrays=ocp.args.StandardRestore(like), progress=ocp.args.JsonRestore()
        )
        try:
            found = self._manager.restore(step, args=parts)
        except Exception as error:  # Orbax wraps its storage's errors in bare Exceptions.
            raise InputError(
                f"The checkpoint {self._folder / str(step)} is damaged. Remove it to start again."
            ) from error
        stepper, arrays = self._stepper, found["arrays"]
        stepper.trainable, stepper.optimizer_state = arrays["trainable"], arrays["optimizer"]
        return TrainingResult(**found["progress"]["state"]), found["progress"]["metrics"]

    def close(self) -> None:
        self._manager.close()

    def _arrays(self) -> dict[str, Any]:
        return {"trainable": self._stepper.trainable, "optimizer": self._stepper.optimizer_state}


@contextlib.contextmanager
def claimed(output: PathLike) -> Iterator[None]:
    """Holds a local folder against other runs. A bucket has no locks."""
    folder = as_path(output)
    storage.check_target(folder, "pool")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            if isinstance(folder, Path):
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another meta-train run is writing to {folder}.") from None
        if (folder / "pool.json").exists() and not (folder / "run.json").exists():
            raise InputError(f"{folder} already holds a pool. Choose another folder, or remove it.")
        yield


def record_or_compare(
    output: PathLike, settings: dict[str, Any], digests: dict[str, str], defaults: dict[str, Any]
) -> None:
    """Writes `run.json`, or refuses a run that differs from it. `defaults` fill an older one."""
    folder = as_path(output)
    if not ((folder / "pool.json").exists() or any(folder.glob("checkpoints/*"))):
        storage.write_manifest(folder, "run", {"settings": settings | digests})
        return
    earlier = defaults | storage.read_manifest(folder, "run")["settings"]
    changes = [
        f"{name} was {earlier.get(name)!r}, not {value!r}"
        for name, value in json.loads(json.dumps(settings)).items()
        if earlier.get(name) != value
    ]
    # A setting such as the seed also changes which texts are used, so settings are named first.
    changes = changes or [f"{name} changed" for name in digests if earlier[name] != digests[name]]
    if changes:
        raise InputError(
            f"{folder} already holds a run with other settings: {'; '.join(changes)}. "
            "Choose another folder, or remove it."
        )
