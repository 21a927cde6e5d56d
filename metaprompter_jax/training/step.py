"""The jitted outer step. The time to compile is kept apart from the time to run."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from metaprompter_jax.data.episodes import STREAMS
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.methods.maml import Learner, Task, TaskKeys, outer_step
from metaprompter_jax.methods.pool import PromptPool, perplexity
from metaprompter_jax.models.inference import FlatNetwork, flat
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.settings.meta_training import Schedule
from metaprompter_jax.training.optimizers import start_optimizer
from metaprompter_jax.training.programs import Programs


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class StepFunctions:
    """The static arguments of a step, besides those in its learner."""

    optimizer: optax.GradientTransformation
    queries: Callable[[PyTree], Float[Array, "texts hidden"]] | None
    """`Preset.queries`, if it trains a pool."""


class StepReport(NamedTuple):
    loss: float
    seconds: float
    """The mean over the steps that were queued together, without compiling."""
    compile_seconds: float
    is_finite: bool
    """Whether this step and all before it gave a finite loss and a finite pool."""
    perplexity: float | None = None
    """Of a pool's attention to the step's queries, before the step and before adapting."""


@functools.partial(TunedJit, static_argnames="mesh")
def _guarded_step(
    learner: Learner,
    functions: StepFunctions,
    state: tuple[PyTree, optax.OptState, Bool[Array, ""]],
    frozen: FlatNetwork,
    key_data: UInt32[Array, "tasks 2"] | None,
    weights: Float[Array, " tasks"],
    tasks: Task,
    mesh: Mesh | None,
) -> tuple[tuple[PyTree, optax.OptState, Bool[Array, ""]], tuple[Array, Array | None]]:
    """Takes `outer_step`, and gives the new state, then the loss and the perplexity.

    From the first NaN on the pool stands still, so steps can be queued.
    """
    old, moments, is_finite = state
    keys = _as_keys(key_data)
    new, moments, loss = outer_step(
        learner, functions.optimizer, old, moments, frozen.network, tasks, keys, weights, mesh=mesh
    )
    for part in jax.tree.leaves((loss, new)):
        is_finite &= jnp.isfinite(part).all()
    kept = jax.tree.map(functools.partial(jnp.where, is_finite), new, old)
    spread = None
    if queries := functions.queries:
        by_task = jax.vmap(lambda batch: perplexity(old, queries(batch)))(tasks.query.batch)
        spread = jnp.sum(weights * by_task)
    return (kept, moments, is_finite), (loss, spread)


class Stepper:
    """Holds the parameters and the optimiser's state on every device, and takes steps on them."""

    def __init__(self, preset: Preset, schedule: Schedule, trainable: PyTree, seed: int) -> None:
        self._schedule, self._seed = schedule, seed
        self.devices = devices = Devices()
        optimizer, moments = start_optimizer(preset, schedule, trainable)
        queries = preset.queries if isinstance(trainable, PromptPool) else None
        self.functions = StepFunctions(optimizer, queries)
        self.trainable, self.optimizer_state, self.frozen, self._is_finite = devices.replicate(
            (trainable, moments, preset.encoder, np.True_)
        )
        self.flat_frozen = flat(self.frozen)
        self._learners = {
            adapts: dataclasses.replace(preset.learner, adapts=adapts) for adapts in (False, True)
        }
        self._programs = Programs(_guarded_step, devices.mesh)

    @property
    def is_finite(self) -> bool:
        return bool(self._is_finite)

    def __call__(self, step: int, tasks: Task) -> StepReport:
        """Takes one step. Steps count from 1. `tasks` has this process's rows of the meta-batch."""
        return self.take(range(step, step + 1), [tasks])[0]

    def take(self, steps: range, meta_batches: Iterable[Task]) -> list[StepReport]:
        """Queues those steps on the device, and then waits for them all."""
        results, compile_seconds, started = [], [], time.perf_counter()
        for step, tasks in zip(steps, meta_batches, strict=False):
            arguments, tasks = self._inputs(step, tasks)
            asked = time.perf_counter()
            program = self._programs.start(*arguments, tasks=tasks).result()
            compile_seconds.append(time.perf_counter() - asked)
            state, figures = program(*arguments, tasks)
            self.trainable, self.optimizer_state, self._is_finite = state
            results.append((*figures, self._is_finite))
        results = jax.device_get(results)
        seconds = (time.perf_counter() - started - sum(compile_seconds)) / len(steps)
        return [
            StepReport(
                float(loss),
                seconds,
                compiling,
                bool(is_finite),
                None if spread is None else float(spread),
            )
            for (loss, spread, is_finite), compiling in zip(results, compile_seconds, strict=True)
        ]

    def compile_ahead(self, step: int, tasks: Task) -> None:
        """Starts to compile for that step, and returns."""
        arguments, tasks = self._inputs(step, tasks)
        self._programs.start(*arguments, tasks=tasks)

    def arguments(self, step: int, tasks: Task) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Returns `outer_step`'s learner and optimiser for that step, and then its arrays."""
        (learner, *_, key_data, weights), tasks = self._inputs(step, tasks)
        state = (self.trainable, self.optimizer_state, self.frozen)
        return (learner, self.functions.optimizer), (*state, tasks, _as_keys(key_data), weights)

    def _inputs(self, step: int, tasks: Task) -> tuple[tuple[Any, ...], Task]:
        schedule, count = self._schedule, self._schedule.tasks_per_step
        learner = self._learners[step > math.floor(schedule.warm_up * schedule.steps)]
        weights, key_data = self.devices.local_weights(count), None
        if schedule.dropout:
            # From the seed and the step alone, whatever the run's history and devices.
            rng = np.random.default_rng([self._seed, STREAMS["dropout"], step])
            key_data = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
            key_data = key_data[self.devices.local_rows(count)]
        tasks = tasks._replace(step=np.full(len(weights), step, np.int32))
        tasks, key_data, weights = self.devices.shard((tasks, key_data, weights))
        state = (self.trainable, self.optimizer_state, self._is_finite)
        return (learner, self.functions, state, self.flat_frozen, key_data, weights), tasks


def _as_keys(key_data: UInt32[Array, "tasks 2"] | None) -> TaskKeys:
    return None if key_data is None else jax.random.wrap_key_data(key_data, impl="threefry2x32")
