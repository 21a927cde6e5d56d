"""The outer loop, on all devices: validation, early stopping, and when to keep what."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.methods.maml import is_finite
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.progress import bar, say
from metaprompter_jax.settings import Running, Schedule
from metaprompter_jax.storage import Fields, PathLike, is_remote
from metaprompter_jax.training.checkpoints import Checkpoints, TrainingResult
from metaprompter_jax.training.logs import Logs
from metaprompter_jax.training.pools import SavedPool, save_pool
from metaprompter_jax.training.setup import Setup


def run_loop(
    schedule: Schedule,
    take_step: Callable[[int], tuple[PyTree, dict[str, float]]],
    validate: Callable[[PyTree], float],
    keep: Callable[[PyTree, int, float | None], None],
    after_step: Callable[[TrainingResult, dict[str, Any]], bool],
    state: TrainingResult,
    keep_every: int = 1,
) -> TrainingResult:
    """Goes on from `state`. `after_step` gets the step's metrics, and says whether to stop.

    It keeps the best validated pool, and until there is one a recent pool, in case of a kill.
    """
    with bar("Meta-training", schedule.steps, state.steps) as advance:
        while not state.finished:
            step, best_step, best, checks, _ = dataclasses.astuple(state)
            step += 1
            pool, metrics = take_step(step)
            if not (math.isfinite(metrics["loss"]) and is_finite(pool)):
                kept = f"The pool of step {best_step} is kept." if best_step else "Nothing is kept."
                raise InputError(
                    f"The loss or the pool became NaN or infinite at step {step}. {kept} "
                    "Try a lower outer_rate or inner_rate."
                )
            is_last, every = step == schedule.steps, schedule.validate_every
            if every and (step % every == 0 or is_last):
                accuracy = metrics["valid_accuracy"] = validate(pool)
                say(f"Step {step}: validation accuracy {accuracy:.2%}")
                checks += 1
                if best is None or accuracy > best:
                    best_step, best, checks = step, accuracy, 0
            elif best is None and (step % keep_every == 0 or is_last):
                best_step = step
            if best_step == step:
                keep(pool, step, best)
            finished = is_last or checks >= schedule.patience
            state = TrainingResult(step, best_step, best, checks, finished)
            advance(1)
            if after_step(state, {"step": step, **metrics}):
                break
    return state


def run(
    setup: Setup, schedule: Schedule, running: Running, output: PathLike, record: Fields, stop: Any
) -> TrainingResult:
    """One run, from its start or from the checkpoint in `output`. Process 0 alone has logs."""
    stepper, size = setup.stepper(schedule), schedule.tasks_per_step
    devices = stepper.devices
    if (padded := devices.padded(size)) > size:
        notify(
            f"tasks_per_step={size} does not divide over {devices.count} devices, "
            f"so each step is padded to {padded} with tasks of zero weight."
        )
    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(output, stepper)))
        start, rows = checkpoints.restore()
        if start.steps:
            say(f"Going on from step {start.steps}.")
        if (traced := running.profile_step) and not start.steps < traced <= schedule.steps:
            notify(f"profile_step={traced} is not among the steps left, so nothing is traced.")
        logs = stack.enter_context(Logs(output, rows)) if jax.process_index() == 0 else None
        episodes = (setup.episodes("train", size, i) for i in range(start.steps, schedule.steps))
        meta_batches = setup.builders["train"].stream(episodes, devices.own_rows)
        stack.callback(meta_batches.close)

        def take_step(step: int) -> tuple[PyTree, dict[str, float]]:
            tasks = next(meta_batches)
            with logs.trace() if logs and step == traced else contextlib.nullcontext():
                report = stepper(step, tasks)
            return stepper.trainable, {"loss": report.loss, "seconds": report.seconds}

        def keep(pool: PyTree, step: int, accuracy: float | None) -> None:
            training = record | {"step": step, "valid_accuracy": accuracy}
            if logs:
                save_pool(output, SavedPool(pool, setup.backbone.id, setup.asked_recipe, training))

        def validate(pool: PyTree) -> float:
            scores = setup.accuracies(pool, stepper.frozen, "valid", schedule.valid_tasks)
            return float(np.mean(scores))

        def after_step(state: TrainingResult, row: dict[str, Any]) -> bool:
            if logs:
                logs.add(row)
            stopping, every = devices.anyone(stop.is_set()), running.checkpoint_every
            if stopping or state.finished or (every and state.steps % every == 0):
                checkpoints.save(state, logs.rows if logs else [])
                if logs:
                    logs.publish()
            return stopping

        # Only a pool on a local disk is quick enough to write after every step.
        is_pool = isinstance(stepper.trainable, PromptPool)
        keep_every = 1 if is_pool and not is_remote(output) else 50
        return run_loop(schedule, take_step, validate, keep, after_step, start, keep_every)
