"""The outer loop, on all devices: validation, early stopping, and when to keep what."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.models.platforms import current_plan
from metaprompter_jax.progress import bar, say
from metaprompter_jax.settings.meta_training import Running, Schedule
from metaprompter_jax.storage.folders import Fields, PathLike, is_remote
from metaprompter_jax.threads import in_background
from metaprompter_jax.training.checkpoints import Checkpoints, Metrics, TrainingResult
from metaprompter_jax.training.logs import Logs
from metaprompter_jax.training.pools import SavedPool, save_pool
from metaprompter_jax.training.setup import Setup

# Steps between saves of weights that are slow to write: a whole model's, or any in a bucket.
_SLOW_KEEP_EVERY = 50
# Stretches that an accelerator may run ahead of what has been written.
_MOST_UNWRITTEN = 3


class Stretch(NamedTuple):
    """Steps that the device took without waiting for the host."""

    state: TrainingResult
    """After the last of them."""
    metrics: Metrics
    pool_to_keep: PyTree | None


def stretches(
    schedule: Schedule,
    take_steps: Callable[[range], tuple[PyTree, Metrics]],
    validate: Callable[[PyTree], float],
    state: TrainingResult,
    keep_every: int = 1,
    pauses_after: Callable[[int], bool] = lambda step: True,
) -> Iterator[Stretch]:
    """Trains on from `state`. `take_steps` gives the pool and the metrics of its finite steps.

    The best validated pool is kept, and until there is one a recent pool, in case of a kill.
    """

    def is_validated(step: int) -> bool:
        every = schedule.validate_every
        return bool(every) and (step % every == 0 or step == schedule.steps)

    with bar("Meta-training", schedule.steps, state.steps) as advance:
        while not state.finished:
            done, best_step = state.steps, state.best_step
            best, checks = state.valid_accuracy, state.checks_without_gain
            ahead = range(done + 1, schedule.steps)
            ends = (step for step in ahead if is_validated(step) or pauses_after(step))
            end = next(ends, schedule.steps)
            pool, metrics = take_steps(range(done + 1, end + 1))
            step = done + len(metrics)
            has_failed, is_last = step < end, step == schedule.steps
            if not has_failed and is_validated(step):
                accuracy = metrics[-1]["valid_accuracy"] = validate(pool)
                say(f"Step {step}: validation accuracy {accuracy:.2%}")
                checks += 1
                if best is None or accuracy > best:
                    best_step, best, checks = step, accuracy, 0
            elif best is None and (step % keep_every == 0 or is_last or has_failed):
                best_step = step
            is_new = best_step > state.best_step
            finished = is_last or checks >= schedule.patience
            state = TrainingResult(step, best_step, best, checks, finished)
            advance(len(metrics))
            yield Stretch(state, metrics, pool if is_new else None)
            if has_failed:
                kept = f"The pool of step {best_step} is kept." if best_step else "Nothing is kept."
                raise InputError(
                    f"The loss or the pool became NaN or infinite at step {step + 1}. {kept} "
                    "Try a lower outer_rate or inner_rate."
                )


class Run(contextlib.ExitStack):
    """One run, from its start or from the checkpoint in `output`. Only process 0 writes."""

    def __init__(
        self, setup: Setup, schedule: Schedule, running: Running, output: PathLike, record: Fields
    ) -> None:
        super().__init__()
        self._setup, self._schedule, self._running = setup, schedule, running
        self._output, self._record = output, record
        self._stepper = setup.stepper(schedule)

    def train(self, stop: threading.Event) -> TrainingResult:
        """Trains to the end or until `stop` is set, and writes as it goes."""
        stepper, devices = self._stepper, self._stepper.devices
        is_quick = isinstance(stepper.trainable, PromptPool) and not is_remote(self._output)
        keep_every = 1 if is_quick else _SLOW_KEEP_EVERY
        with self:
            state = self._resume()
            most_unwritten = _MOST_UNWRITTEN if current_plan().is_accelerator else 1
            later = self.enter_context(in_background(most_unwritten))
            for stretch in stretches(
                self._schedule, self._take, self._validate, state, keep_every, self._pauses_after
            ):
                state = stretch.state
                # After a NaN, nothing more is checkpointed and the loop goes on to its error.
                is_stopping = stepper.is_finite and devices.anyone(stop.is_set())
                is_due = is_stopping or state.finished or self._is_checkpoint(state.steps)
                arrays = self._checkpoints.arrays() if stepper.is_finite and is_due else None
                if self._logs:
                    later(self._write, self._logs, stretch, arrays)
                if is_stopping:
                    break
        devices.wait()  # No process returns before the pool is there.
        return state

    def _resume(self) -> TrainingResult:
        """Restores the latest checkpoint, and opens the logs and the stream of tasks from there."""
        setup, schedule, devices = self._setup, self._schedule, self._stepper.devices
        size = schedule.tasks_per_step
        if (padded := devices.padded(size)) > size:
            notify(
                f"tasks_per_step={size} does not divide over {devices.count} devices, "
                f"so each step is padded to {padded} with tasks of zero weight."
            )
        self._checkpoints = self.enter_context(Checkpoints(self._output, self._stepper))
        state, metrics = self._checkpoints.restore()
        self._first = state.steps + 1
        if state.steps:
            say(f"Going on from step {state.steps}.")
        if (traced := self._running.profile_step) and not self._first <= traced <= schedule.steps:
            notify(f"profile_step={traced} is not among the steps left, so nothing is traced.")
        is_writer = jax.process_index() == 0
        self._logs = self.enter_context(Logs(self._output, metrics)) if is_writer else None
        episodes = (setup.episodes("train", size, i) for i in range(state.steps, schedule.steps))
        self._meta_batches = setup.builders["train"].stream(episodes, devices.local_rows)
        self.callback(self._meta_batches.close)
        self._scorer = None
        if schedule.validate_every and not state.finished:
            self._scorer = setup.scorer("valid", schedule.valid_tasks, self._stepper.flat_frozen)
        return state

    def _is_checkpoint(self, step: int) -> bool:
        return bool(every := self._running.checkpoint_every) and step % every == 0

    def _pauses_after(self, step: int) -> bool:
        traced = self._running.profile_step
        is_full = step % current_plan().queued_steps == 0 or step % _SLOW_KEEP_EVERY == 0
        return is_full or self._is_checkpoint(step) or step in (self._first, traced - 1, traced)

    def _take(self, steps: range) -> tuple[PyTree, Metrics]:
        stepper, tasks = self._stepper, next(self._meta_batches)
        if self._scorer and self._first in steps:  # The two compile side by side.
            stepper.compile_ahead(self._first, tasks)
            self._scorer.compile_ahead(stepper.trainable)
        is_traced = self._running.profile_step in steps
        with self._logs.trace() if self._logs and is_traced else contextlib.nullcontext():
            reports = stepper.take(steps, itertools.chain([tasks], self._meta_batches))
        return stepper.trainable, [
            {"step": step, "loss": report.loss, "seconds": report.seconds}
            | ({} if report.perplexity is None else {"attention_perplexity": report.perplexity})
            for step, report in zip(steps, reports, strict=True)
            if report.is_finite
        ]

    def _validate(self, pool: PyTree) -> float:
        assert self._scorer
        return float(np.mean(self._scorer.accuracies(pool)))

    def _write(self, logs: Logs, stretch: Stretch, arrays: PyTree | None) -> None:
        (state, metrics, pool), setup = stretch, self._setup
        if pool is not None:
            record = self._record | {"step": state.steps, "valid_accuracy": state.valid_accuracy}
            save_pool(self._output, SavedPool(pool, setup.backbone.id, setup.saved_recipe, record))
        for row in metrics:
            logs.add(row)
        if arrays is not None:
            self._checkpoints.save(state, arrays, logs.rows)
            logs.publish()
