"""The jitted outer step with its AdamW. The time to compile is kept apart from the time to run."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.features.devices import Devices
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.methods.maml import Task, TaskKeys, outer_step
from metaprompter_jax.models.ops import TUNING
from metaprompter_jax.settings import Schedule


class AdamWState(NamedTuple):
    """It holds its schedule, so that one compiled step serves all. Checkpoints name its fields."""

    moments: optax.OptState
    rates: PyTree
    weight_decay: Float[Array, ""]
    pace: Float[Array, ""]
    """The share of the cosine that each step covers: 0 for a constant rate."""


def start_adamw(
    trainable: PyTree, schedule: Schedule = Schedule(), rates: PyTree = None
) -> AdamWState:
    rates = schedule.outer_rate if rates is None else rates
    numbers = (rates, schedule.weight_decay, schedule.decay / schedule.steps)
    return AdamWState(optax.scale_by_adam().init(trainable), *jax.tree.map(jnp.float32, numbers))


def _update(grads: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, AdamWState]:
    share = (1 + jnp.cos(jnp.pi * state.pace * state.moments.count)) / 2
    adamw = optax.adamw(share, weight_decay=state.weight_decay)
    updates, (moments, *_) = adamw.update(grads, (state.moments, *adamw.init(params)[1:]), params)
    rates = jax.tree.broadcast(state.rates, params)
    return jax.tree.map(jnp.multiply, rates, updates), state._replace(moments=moments)


ADAMW = optax.GradientTransformation(start_adamw, _update)


class StepReport(NamedTuple):
    loss: float
    seconds: float
    compile_seconds: float


class Stepper:
    """Holds the parameters and AdamW's state on every device. Each call takes one step."""

    def __init__(self, preset: Preset, schedule: Schedule, trainable: PyTree, seed: int) -> None:
        self._learner, self._schedule, self._seed = preset.learner, schedule, seed
        self.devices = Devices()
        self.trainable, self.optimizer_state, self.frozen = self.devices.replicate(
            (trainable, start_adamw(trainable, schedule, preset.rates(schedule)), preset.encoder)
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
        weights = self.devices.own_weights(schedule.tasks_per_step)
        tasks = tasks._replace(step=np.full(len(weights), step, np.int32))
        tasks, weights = self.devices.shard((tasks, weights))
        state = (self.trainable, self.optimizer_state, self.frozen)
        return (learner, ADAMW), (*state, tasks, self._task_keys(step), weights)

    def _task_keys(self, step: int) -> TaskKeys:
        """From the seed and the step alone, whatever the run's history and devices."""
        if not self._schedule.dropout:
            return None
        count = self._schedule.tasks_per_step
        keys = jax.random.split(jax.random.fold_in(jax.random.key(self._seed), step), count)
        own = np.asarray(jax.random.key_data(keys))[self.devices.own_rows(count)]
        return jax.random.wrap_key_data(self.devices.shard(own))
