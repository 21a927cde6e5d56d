"""The latest Orbax checkpoint of a run. All processes make every call together."""

import dataclasses
from typing import Any

import jax
import orbax.checkpoint as ocp

from metaprompter_jax.errors import InputError
from metaprompter_jax.storage import PathLike, as_path
from metaprompter_jax.training.loop import TrainingResult
from metaprompter_jax.training.step import Stepper

Metrics = list[dict[str, Any]]


class Checkpoints:
    """A checkpoint appears by one rename, and only then is the one before it removed.

    It holds the metrics too, so that the log can be cut back to exactly its step.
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
