"""One run of meta-training: its validation and early stopping, and when it keeps what."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.data.examples import Examples
from metaprompter_jax.errors import notify
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.inference import flat
from metaprompter_jax.progress import say
from metaprompter_jax.settings.declaration import flattened
from metaprompter_jax.settings.meta_training import Arithmetic, Recipe, Running, Sampling, Schedule
from metaprompter_jax.storage.folders import Fields, PathLike, is_remote
from metaprompter_jax.training.checkpoints import (
    Checkpoints,
    Metrics,
    TrainingResult,
    claimed,
    record_or_compare,
)
from metaprompter_jax.training.logs import Logs
from metaprompter_jax.training.pools import SavedPool, save_pool
from metaprompter_jax.training.scoring import Diverged, Scorer
from metaprompter_jax.training.setup import Setup
from metaprompter_jax.training.step import StepReport

SLOW_KEEP_EVERY = 50
"""Steps between saves of weights that are slow to write: a whole model's, or any in a bucket."""


class Stretch(NamedTuple):
    """Steps that the device took without waiting for the host."""

    state: TrainingResult
    """After the last of them."""
    metrics: Metrics
    pool_to_keep: PyTree | None


def is_validated(schedule: Schedule, step: int) -> bool:
    every = schedule.validate_every
    return bool(every) and (step % every == 0 or step == schedule.steps)


def advanced(
    schedule: Schedule, state: TrainingResult, step: int, accuracy: float | None, may_keep: bool
) -> TrainingResult:
    """Returns where a run stands after `step`, at which it may have been validated.

    The best validated pool is kept, and until there is one a recent pool, in case of a kill.
    """
    best_step, best, checks = state.best_step, state.valid_accuracy, state.checks_without_gain
    is_last = step == schedule.steps
    if accuracy is not None:
        checks += 1
        if best is None or accuracy > best:
            best_step, best, checks = step, accuracy, 0
    elif best is None and (may_keep or is_last):
        best_step = step
    return TrainingResult(step, best_step, best, checks, is_last or checks >= schedule.patience)


@dataclasses.dataclass(eq=False, kw_only=True)
class Run:
    """One run, from its start or from the checkpoint in `output`. Only process 0 writes."""

    setup: Setup
    schedule: Schedule
    running: Running
    output: PathLike
    settings: Fields
    digests: dict[str, str]
    """Of the inputs that are no settings. A run resumes only if these and `settings` match."""
    record: Fields
    """What its pool says of how it was made."""
    splits: dict[str, Examples]
    holds_out: bool
    """Whether its validation classes were taken from the training data."""
    name: str = ""
    """Tells it from the others of a sweep, in messages."""
    state: TrainingResult = dataclasses.field(default_factory=TrainingResult)
    failure: Diverged | None = None

    @property
    def is_live(self) -> bool:
        return not (self.state.finished or self.failure)

    @property
    def source(self) -> Hashable:
        """Returns a key that is equal for those runs of a group that draw the same tasks."""
        return self.settings["seed"], self.digests["data"], self.digests["label_words"]

    def resume(self, stack: contextlib.ExitStack, frozen: Encoder) -> None:
        """Claims the folder until `stack` closes, restores its checkpoint, and opens its logs."""
        if is_writer := jax.process_index() == 0:
            stack.enter_context(claimed(self.output))
            defaults = flattened(Recipe(), Sampling(), Schedule(), Arithmetic(dtype="float32"))
            record_or_compare(self.output, self.settings, self.digests, defaults)
        self.stepper = self.setup.stepper(self.schedule, frozen)
        self._checkpoints = stack.enter_context(Checkpoints(self.output, self.stepper))
        self.state, metrics = self._checkpoints.restore()
        if done := self.state.steps:
            self.say(f"Going on from step {done}.")
        if (traced := self.running.profile_step) and not done < traced <= self.schedule.steps:
            notify(f"profile_step={traced} is not among the steps left, so nothing is traced.")
        self.logs = stack.enter_context(Logs(self.output, metrics)) if is_writer else None

    @functools.cached_property
    def scorer(self) -> Scorer:
        return self.setup.scorer("valid", self.schedule.valid_tasks, flat(self.stepper.frozen))

    def is_checkpoint(self, step: int) -> bool:
        return bool(every := self.running.checkpoint_every) and step % every == 0

    def review(self, reports: Sequence[StepReport]) -> Stretch:
        """Moves the run on by the steps that were finite, and validates it if that is due."""
        before, pool = self.state, self.stepper.trainable
        metrics: Metrics = [
            {"step": step, "loss": report.loss, "seconds": report.seconds}
            | ({} if report.perplexity is None else {"attention_perplexity": report.perplexity})
            for step, report in enumerate(reports, before.steps + 1)
            if report.is_finite
        ]
        step, has_failed, accuracy = before.steps + len(metrics), len(metrics) < len(reports), None
        if not has_failed and is_validated(self.schedule, step):
            try:
                accuracy = float(np.mean(self.scorer.accuracies(pool)))
            except Diverged as error:
                self.failure = error
                return Stretch(before, [], None)
            metrics[-1]["valid_accuracy"] = accuracy
            self.say(f"Step {step}: validation accuracy {accuracy:.2%}")
        is_quick = isinstance(pool, PromptPool) and not is_remote(self.output)
        may_keep = is_quick or has_failed or step % SLOW_KEEP_EVERY == 0
        self.state = state = advanced(self.schedule, before, step, accuracy, may_keep)
        if has_failed:
            best_step = state.best_step
            kept = f"The pool of step {best_step} is kept." if best_step else "Nothing is kept."
            self.failure = Diverged(
                f"The loss or the pool became NaN or infinite at step {step + 1}. {kept} "
                "Try a lower outer_rate or inner_rate."
            )
        return Stretch(state, metrics, pool if state.best_step > before.best_step else None)

    def due_checkpoint(self, is_stopping: bool) -> PyTree | None:
        """Returns the arrays, if a checkpoint is due. After a NaN, none is."""
        is_due = is_stopping or self.state.finished or self.is_checkpoint(self.state.steps)
        return self._checkpoints.arrays() if is_due and not self.failure else None

    def write(self, stretch: Stretch, checkpoint: PyTree | None) -> None:
        (state, metrics, pool), setup = stretch, self.setup
        if not self.logs:
            return
        if pool is not None:
            record = self.record | {"sizes": setup.preset.sizes}
            record |= {"step": state.steps, "valid_accuracy": state.valid_accuracy}
            save_pool(self.output, SavedPool(pool, setup.backbone.id, setup.saved_recipe, record))
        for row in metrics:
            self.logs.add(row)
        if checkpoint is not None:
            self._checkpoints.save(state, checkpoint, self.logs.rows)
            self.logs.publish()

    def say(self, message: str) -> None:
        say(f"{self.name}: {message}" if self.name else message)
