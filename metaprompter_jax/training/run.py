"""One meta-training run on all devices, from its start or from its checkpoint."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.errors import notify
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.methods.maml import Learner
from metaprompter_jax.progress import say
from metaprompter_jax.settings import Running, Schedule
from metaprompter_jax.storage import PathLike
from metaprompter_jax.training.checkpoints import Checkpoints
from metaprompter_jax.training.evaluation import task_accuracies
from metaprompter_jax.training.logs import Logs
from metaprompter_jax.training.loop import TrainingResult, run_loop
from metaprompter_jax.training.step import Stepper


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    output: PathLike
    schedule: Schedule
    running: Running
    learner: Learner
    stepper: Stepper
    samplers: Mapping[str, Sampler]
    builders: Mapping[str, TaskBuilder]
    keep: Callable[[PyTree, int, float | None], None]
    keep_every: int
    stop: threading.Event

    def __call__(self) -> TrainingResult:
        devices, size = self.stepper.devices, self.schedule.tasks_per_step
        if (padded := devices.padded(size)) > size:
            notify(
                f"tasks_per_step={size} does not divide over {devices.count} devices, "
                f"so each step is padded to {padded} with tasks of zero weight."
            )
        with contextlib.ExitStack() as stack:
            checkpoints = Checkpoints(self.output, self.stepper)
            stack.callback(checkpoints.close)
            start, rows = checkpoints.restore()
            if start.steps:
                say(f"Going on from step {start.steps}.")
            if (traced := self.running.profile_step) and not (
                start.steps < traced <= self.schedule.steps
            ):
                notify(f"profile_step={traced} is not among the steps left, so nothing is traced.")
            logs = (
                stack.enter_context(Logs(self.output, rows)) if jax.process_index() == 0 else None
            )
            meta_batches = self.builders["train"].stream(
                (
                    [self.samplers["train"][step * size + i] for i in range(size)]
                    for step in range(start.steps, self.schedule.steps)
                ),
                devices.own_rows,
            )
            stack.callback(meta_batches.close)

            def take_step(step: int) -> tuple[PyTree, dict[str, float]]:
                tasks, is_traced = next(meta_batches), step == self.running.profile_step
                with logs.trace() if logs and is_traced else contextlib.nullcontext():
                    report = self.stepper(step, tasks)
                return self.stepper.trainable, {"loss": report.loss, "seconds": report.seconds}

            def after_step(state: TrainingResult, row: dict[str, Any]) -> bool:
                if logs:
                    logs.add(row)
                stopping, every = devices.anyone(self.stop.is_set()), self.running.checkpoint_every
                if stopping or state.finished or (every and state.steps % every == 0):
                    checkpoints.save(state, logs.rows if logs else [])
                    if logs:
                        logs.publish()
                return stopping

            parts = (take_step, self._validate, self.keep, after_step)
            return run_loop(self.schedule, *parts, start, self.keep_every)

    def _validate(self, pool: PyTree) -> float:
        tasks = [self.samplers["valid"][i] for i in range(self.schedule.valid_tasks)]
        shared = (self.learner, pool, self.stepper.frozen)
        return float(np.mean(task_accuracies(*shared, self.builders["valid"], tasks)))
