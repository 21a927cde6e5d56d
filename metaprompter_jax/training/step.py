"""Runs the jitted outer step, keeping the time to compile apart from the time to run."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import PyTree

from metaprompter_jax.features.whole_model import WholeModel
from metaprompter_jax.methods.maml import Key, Learner, Task, outer_step
from metaprompter_jax.settings import Schedule


class StepReport(NamedTuple):
    loss: float
    seconds: float
    compile_seconds: float


class Stepper:
    """Holds the parameters and AdamW's state. Each call takes one step on a meta-batch."""

    def __init__(
        self, learner: Learner, schedule: Schedule, trainable: PyTree, frozen: PyTree, seed: int
    ) -> None:
        self.trainable = trainable
        self._learner, self._frozen = learner, frozen
        self._warm_up_steps = math.floor(schedule.warm_up * schedule.steps)
        self._optimizer = _adamw(schedule, schedule.outer_rate)
        if isinstance(trainable, WholeModel):
            parts = {"prompt": self._optimizer, "weights": _adamw(schedule, schedule.model_rate)}
            labels: Any = WholeModel._make(WholeModel._fields)
            self._optimizer = optax.partition(parts, labels)
        self._state = self._optimizer.init(trainable)
        self._key = jax.random.key(seed) if schedule.dropout else None
        self._compiled: dict[tuple, Any] = {}

    def __call__(self, step: int, tasks: Task) -> StepReport:
        """Steps count from 1."""
        learner = self._learner
        if step <= self._warm_up_steps:
            learner = dataclasses.replace(learner, inner_steps=0)
        keys = self._task_keys(step, len(tasks.support.targets))
        arguments = (self.trainable, self._state, self._frozen, tasks, keys)
        kind = (learner.inner_steps, *(leaf.shape for leaf in jax.tree.leaves(tasks)))
        started = time.perf_counter()
        if kind not in self._compiled:
            lowered = outer_step.lower(learner, self._optimizer, *arguments)
            self._compiled[kind] = lowered.compile()
        compiled = time.perf_counter()
        self.trainable, self._state, loss = jax.block_until_ready(self._compiled[kind](*arguments))
        return StepReport(float(loss), time.perf_counter() - compiled, compiled - started)

    def _task_keys(self, step: int, count: int) -> Key:
        """From the seed and the step alone, so that a run does not depend on its history."""
        if self._key is None:
            return None
        return jax.random.split(jax.random.fold_in(self._key, step), count)


def _adamw(schedule: Schedule, rate: float) -> optax.GradientTransformation:
    rates = optax.cosine_decay_schedule(rate, schedule.steps) if schedule.decay else rate
    return optax.adamw(rates, weight_decay=schedule.weight_decay)
