"""The jitted outer step, of one run or several. Compiling is timed apart from running."""

import collections
import dataclasses
import functools
import itertools
import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.inference import FlatNetwork, flat
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.settings.meta_training import Schedule
from metaprompter_jax.training.optimizers import start_optimizer
from metaprompter_jax.training.programs import Programs, shapes_of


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


class RunInputs(NamedTuple):
    """The arrays of a step in which runs may differ, besides their tasks."""

    learner: Learner
    trainable: PyTree
    optimizer_state: optax.OptState
    is_finite: Bool[Array, ""]
    key_data: UInt32[Array, "tasks 2"] | None


class RunOutputs(NamedTuple):
    trainable: PyTree
    optimizer_state: optax.OptState
    is_finite: Bool[Array, ""]
    loss: Float[Array, ""]
    perplexity: Float[Array, ""] | None


@functools.partial(TunedJit, static_argnames="mesh")
def _guarded_steps(
    functions: StepFunctions,
    frozen: FlatNetwork,
    adapts: Bool[Array, ""],
    weights: Float[Array, " tasks"],
    runs: Sequence[RunInputs],
    tasks: Sequence[Task],
    mesh: Mesh | None,
) -> list[RunOutputs]:
    """Takes `outer_step` for each run, on its own tasks, under one `vmap`.

    From its first NaN on a run's pool stands still, so steps can be queued. The runs share
    `adapts`, since `vmap` would otherwise compute the inner loop even in a warm-up.
    """

    def step(run: RunInputs, tasks: Task) -> RunOutputs:
        learner = dataclasses.replace(run.learner, adapts=adapts)
        old, is_finite = run.trainable, run.is_finite
        arrays = (old, run.optimizer_state, frozen.network, tasks, _as_keys(run.key_data), weights)
        new, moments, loss = outer_step(learner, functions.optimizer, *arrays, mesh=mesh)
        for part in jax.tree.leaves((loss, new)):
            is_finite &= jnp.isfinite(part).all()
        kept = jax.tree.map(functools.partial(jnp.where, is_finite), new, old)
        spread = None
        if queries := functions.queries:
            by_task = jax.vmap(lambda batch: perplexity(old, queries(batch)))(tasks.query.batch)
            spread = jnp.sum(weights * by_task)
        return RunOutputs(kept, moments, is_finite, loss, spread)

    if len(runs) == 1:  # Stacking would copy its tasks, and any model that it tunes.
        return [step(runs[0], tasks[0])]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(runs, tasks, strict=True))
    outputs = jax.vmap(step)(*stacked)
    return [jax.tree.map(operator.itemgetter(row), outputs) for row in range(len(runs))]


class Stepper:
    """Holds a run's parameters and optimiser's state on every device, and takes steps on them.

    `frozen` is the model, if another run has put it on the devices already.
    """

    def __init__(
        self,
        preset: Preset,
        schedule: Schedule,
        trainable: PyTree,
        seed: int,
        frozen: Encoder | None = None,
    ) -> None:
        self.schedule, self._seed, self._learner = schedule, seed, preset.learner
        self.devices = devices = Devices()
        optimizer, moments = start_optimizer(preset, schedule, trainable)
        queries = preset.queries if isinstance(trainable, PromptPool) else None
        self.functions = StepFunctions(optimizer, queries)
        self.trainable, self.optimizer_state, self.is_finite = devices.replicate(
            (trainable, moments, np.True_)
        )
        self.frozen = devices.replicate(preset.encoder) if frozen is None else frozen
        self._alone = Lockstep(slots=1)

    def __call__(self, step: int, tasks: Task) -> StepReport:
        """Takes one step. Steps count from 1. `tasks` has this process's rows of the meta-batch."""
        return self.take(range(step, step + 1), [tasks])[0]

    def take(self, steps: range, meta_batches: Iterable[Task]) -> list[StepReport]:
        """Queues those steps on the device, and then waits for them all."""
        return self._alone.take([self], steps, ([tasks] for tasks in meta_batches))[0]

    def arguments(self, step: int, tasks: Task) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Returns `outer_step`'s learner and optimiser for that step, and then its arrays."""
        functions, _, adapts, weights = self.shared_inputs(step)
        learner = dataclasses.replace(self._learner, adapts=adapts)
        state = (self.trainable, self.optimizer_state, self.frozen)
        keys = _as_keys(self.inputs(step).key_data)
        return (learner, functions.optimizer), (*state, self.placed(step, tasks), keys, weights)

    def shared_inputs(self, step: int) -> tuple[StepFunctions, FlatNetwork, bool, Array]:
        """Returns the arguments of `_guarded_steps` that all of its runs have in common."""
        adapts = step > math.floor(self.schedule.warm_up * self.schedule.steps)
        weights = self.devices.shard(self.devices.local_weights(self.schedule.tasks_per_step))
        return self.functions, flat(self.frozen), adapts, weights

    def inputs(self, step: int) -> RunInputs:
        count, key_data = self.schedule.tasks_per_step, None
        if self.schedule.dropout:
            # From the seed and the step alone, whatever the run's history and devices.
            rng = np.random.default_rng([self._seed, STREAMS["dropout"], step])
            words = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
            key_data = self.devices.shard(words[self.devices.local_rows(count)])
        return RunInputs(
            self._learner, self.trainable, self.optimizer_state, self.is_finite, key_data
        )

    def placed(self, step: int, tasks: Task) -> Task:
        """Numbers a meta-batch with its step, and deals it out to the devices."""
        numbers = np.full(len(tasks.query.targets), step, np.int32)
        return self.devices.shard(tasks._replace(step=numbers))


class Lockstep:
    """Steps up to `slots` runs that differ only in arrays, with one program.

    Spare slots repeat a run, so that nothing is compiled when another has ended.
    """

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._programs = Programs(_guarded_steps, Devices().mesh)

    def take(
        self, steppers: Sequence[Stepper], steps: range, meta_batches: Iterable[Sequence[Task]]
    ) -> list[list[StepReport]]:
        """Queues those steps, waits for them all, and returns each run's reports.

        For each step, `meta_batches` gives each run's tasks.
        """
        figures: dict[Stepper, list[tuple]] = {stepper: [] for stepper in steppers}
        compile_seconds, started = [0.0] * len(steps), time.perf_counter()
        for index, (step, batches) in enumerate(zip(steps, meta_batches, strict=False)):
            for members, arguments, tasks in self._calls(steppers, step, batches):
                asked = time.perf_counter()
                program = self._programs.start(*arguments, tasks=tasks).result()
                compile_seconds[index] += time.perf_counter() - asked
                for stepper, new in zip(members, program(*arguments, tasks), strict=False):
                    stepper.trainable, stepper.optimizer_state = new.trainable, new.optimizer_state
                    stepper.is_finite = new.is_finite
                    figures[stepper].append((new.loss, new.perplexity, new.is_finite))
        by_run = jax.device_get(list(figures.values()))
        seconds = (time.perf_counter() - started - sum(compile_seconds)) / len(steps)
        return [
            [
                StepReport(
                    float(loss),
                    seconds,
                    compiling,
                    bool(is_finite),
                    None if spread is None else float(spread),
                )
                for (loss, spread, is_finite), compiling in zip(rows, compile_seconds, strict=True)
            ]
            for rows in by_run
        ]

    def compile_ahead(
        self, steppers: Sequence[Stepper], step: int, batches: Sequence[Task]
    ) -> None:
        """Starts to compile for that step, and returns."""
        for _, arguments, tasks in self._calls(steppers, step, batches):
            self._programs.start(*arguments, tasks=tasks)

    def _calls(
        self, steppers: Sequence[Stepper], step: int, batches: Sequence[Task]
    ) -> Iterator[tuple[list[Stepper], tuple[Any, ...], list[Task]]]:
        """Yields the runs, arguments and tasks of a call. An outsize task gets a call apart."""
        lead, distinct = steppers[0], {id(tasks): tasks for tasks in batches}
        placed = {key: lead.placed(step, tasks) for key, tasks in distinct.items()}
        if self.slots > 1 and lead.devices.mesh is None:  # Tasks that runs share are sent once.
            placed = jax.device_put(placed)
        by_shape: dict[tuple, dict[Stepper, Task]] = collections.defaultdict(dict)
        for stepper, tasks in zip(steppers, batches, strict=True):
            by_shape[shapes_of(tasks)][stepper] = placed[id(tasks)]
        for members in by_shape.values():
            filled = list(itertools.islice(itertools.cycle(members), self.slots))
            arguments = (*lead.shared_inputs(step), [stepper.inputs(step) for stepper in filled])
            yield list(members), arguments, [members[stepper] for stepper in filled]


def _as_keys(key_data: UInt32[Array, "tasks 2"] | None) -> TaskKeys:
    return None if key_data is None else jax.random.wrap_key_data(key_data, impl="threefry2x32")
