"""Runs the jitted outer step, keeping the time to compile apart from the time to run."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.features.devices import Devices
from metaprompter_jax.methods.maml import Key, Learner, Task, outer_step
from metaprompter_jax.models.ops import TUNING
from metaprompter_jax.settings import Schedule
from metaprompter_jax.training import optimizer


class StepReport(NamedTuple):
    loss: float
    seconds: float
    compile_seconds: float


class Stepper:
    """Holds the parameters and AdamW's state on every device. Each call takes one step."""

    def __init__(
        self, learner: Learner, schedule: Schedule, trainable: PyTree, frozen: PyTree, seed: int
    ) -> None:
        self._learner, self._schedule, self._seed = learner, schedule, seed
        self.devices = Devices()
        self.trainable, self.optimizer_state, self.frozen = self.devices.replicate(
            (trainable, optimizer.start(trainable, schedule), frozen)
        )
        self._compiled: dict[tuple, Any] = {}

    def __call__(self, step: int, tasks: Task) -> StepReport:
        """Steps count from 1. `tasks` has this process's rows of the meta-batch."""
        static, arguments = self.arguments(step, tasks)
        kind = (static[0].inner_steps, *(leaf.shape for leaf in jax.tree.leaves(tasks)))
        started = time.perf_counter()
        if kind not in self._compiled:
            lowered = outer_step.lower(*static, *arguments, mesh=self.devices.mesh)
            self._compiled[kind] = lowered.compile(TUNING)
        compiled = time.perf_counter()
        results = jax.block_until_ready(self._compiled[kind](*arguments))
        self.trainable, self.optimizer_state, loss = results
        return StepReport(float(loss), time.perf_counter() - compiled, compiled - started)

    def arguments(self, step: int, tasks: Task) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """`outer_step`'s static arguments and its arrays, for that step."""
        learner, schedule = self._learner, self._schedule
        if step <= math.floor(schedule.warm_up * schedule.steps):
            learner = dataclasses.replace(learner, inner_steps=0)
        tasks, weights = self.devices.shard(
            (tasks, self.devices.own_weights(schedule.tasks_per_step))
        )
        state = (self.trainable, self.optimizer_state, self.frozen)
        return (learner, optimizer.ADAMW), (*state, tasks, self._task_keys(step), weights)

    def _task_keys(self, step: int) -> Key:
        """From the seed and the step alone, whatever the run's history and devices."""
        if not self._schedule.dropout:
            return None
        count = self._schedule.tasks_per_step
        keys = jax.random.split(jax.random.fold_in(jax.random.key(self._seed), step), count)
        own = np.asarray(jax.random.key_data(keys))[self.devices.own_rows(count)]
        return jax.random.wrap_key_data(self.devices.shard(own))
