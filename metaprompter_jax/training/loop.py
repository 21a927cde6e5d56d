"""The outer loop, on all devices: validation, early stopping, and when to keep what."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
            done, best_step, best, checks, _ = dataclasses.astuple(state)
            ends = (
                x for x in range(done + 1, schedule.steps) if is_validated(x) or pauses_after(x)
            )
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


def run(
    setup: Setup, schedule: Schedule, running: Running, output: PathLike, record: Fields, stop: Any
) -> TrainingResult:
    """Makes one run, from its start or from the checkpoint in `output`. Only process 0 writes."""
    stepper, size, plan = setup.stepper(schedule), schedule.tasks_per_step, current_plan()
    devices = stepper.devices
    if (padded := devices.padded(size)) > size:
        notify(
            f"tasks_per_step={size} does not divide over {devices.count} devices, "
            f"so each step is padded to {padded} with tasks of zero weight."
        )
    is_quick_to_keep = isinstance(stepper.trainable, PromptPool) and not is_remote(output)
    keep_every = 1 if is_quick_to_keep else _SLOW_KEEP_EVERY
    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(output, stepper)))
        state, metrics = checkpoints.restore()
        first = state.steps + 1
        if state.steps:
            say(f"Going on from step {state.steps}.")
        if (traced := running.profile_step) and not first <= traced <= schedule.steps:
            notify(f"profile_step={traced} is not among the steps left, so nothing is traced.")
        logs = stack.enter_context(Logs(output, metrics)) if jax.process_index() == 0 else None
        later = stack.enter_context(in_background(_MOST_UNWRITTEN if plan.is_accelerator else 1))
        episodes = (setup.episodes("train", size, i) for i in range(state.steps, schedule.steps))
        meta_batches = setup.builders["train"].stream(episodes, devices.own_rows)
        stack.callback(meta_batches.close)
        scorer = None
        if schedule.validate_every and not state.finished:
            scorer = setup.scorer("valid", schedule.valid_tasks, stepper.flat_frozen)

        def is_checkpoint(step: int) -> bool:
            return bool(running.checkpoint_every) and step % running.checkpoint_every == 0

        def pauses_after(step: int) -> bool:
            is_full = step % plan.queued_steps == 0 or step % _SLOW_KEEP_EVERY == 0
            return is_full or is_checkpoint(step) or step in (first, traced - 1, traced)

        def take_steps(steps: range) -> tuple[PyTree, Metrics]:
            tasks = next(meta_batches)
            if scorer and first in steps:  # The two compile side by side.
                stepper.compile_ahead(first, tasks)
                scorer.compile_ahead(stepper.trainable)
            with logs.trace() if logs and traced in steps else contextlib.nullcontext():
                reports = stepper.take(steps, itertools.chain([tasks], meta_batches))
            return stepper.trainable, [
                {"step": step, "loss": report.loss, "seconds": report.seconds}
                for step, report in zip(steps, reports, strict=True)
                if report.is_finite
            ]

        def validate(pool: PyTree) -> float:
            assert scorer
            return float(np.mean(scorer.accuracies(pool)))

        def write(logs: Logs, stretch: Stretch, arrays: PyTree | None) -> None:
            if stretch.pool_to_keep is not None:
                reached = {
                    "step": stretch.state.steps,
                    "valid_accuracy": stretch.state.valid_accuracy,
                }
                pool = SavedPool(
                    stretch.pool_to_keep, setup.backbone.id, setup.asked_recipe, record | reached
                )
                save_pool(output, pool)
            for row in stretch.metrics:
                logs.add(row)
            if arrays is not None:
                checkpoints.save(stretch.state, arrays, logs.rows)
                logs.publish()

        for stretch in stretches(schedule, take_steps, validate, state, keep_every, pauses_after):
            state = stretch.state
            # After a NaN, nothing more is checkpointed and the loop goes on to its error.
            is_stopping = stepper.is_finite and devices.anyone(stop.is_set())
            saves = stepper.is_finite and (
                is_stopping or state.finished or is_checkpoint(state.steps)
            )
            if logs:
                later(write, logs, stretch, checkpoints.state() if saves else None)
            if is_stopping:
                break
    devices.wait()  # No process returns before the pool is there.
    return state
