"""Runs the jitted outer step, keeping the time to compile apart from the time to run."""

import time
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import PyTree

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
        self._optimizer = optax.adamw(schedule.outer_rate, weight_decay=schedule.weight_decay)
        self._state = self._optimizer.init(trainable)
        self._key = jax.random.key(seed) if schedule.dropout else None
        self._compiled: dict[tuple, Any] = {}

    def __call__(self, step: int, tasks: Task) -> StepReport:
        keys = self._task_keys(step, len(tasks.support.targets))
        arguments = (self.trainable, self._state, self._frozen, tasks, keys)
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(tasks))
        started = time.perf_counter()
        if shapes not in self._compiled:
            lowered = outer_step.lower(self._learner, self._optimizer, *arguments)
            self._compiled[shapes] = lowered.compile()
        compiled = time.perf_counter()
        self.trainable, self._state, loss = jax.block_until_ready(
            self._compiled[shapes](*arguments)
        )
        return StepReport(float(loss), time.perf_counter() - compiled, compiled - started)

    def _task_keys(self, step: int, count: int) -> Key:
        """From the seed and the step alone, so that a run does not depend on its history."""
        if self._key is None:
            return None
        return jax.random.split(jax.random.fold_in(self._key, step), count)
