"""Scores a pool on a split's tasks, for validation and for testing."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.methods.maml import Learner, Task, predict_tasks
from metaprompter_jax.models.inference import FlatNetwork
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.progress import bar
from metaprompter_jax.training.programs import Programs


class Diverged(InputError):
    """A run's numbers became NaN or infinite. In a sweep, the other runs go on."""


@functools.partial(TunedJit, static_argnames="mesh")
def _evaluate(
    learner: Learner, pool: PyTree, frozen: FlatNetwork, tasks: Task, mesh: Mesh | None
) -> Float[Array, "tasks texts classes"]:
    return predict_tasks(learner, pool, frozen.network, tasks, mesh)


class Scorer:
    """Adapts a pool to each task afresh, on all devices. Pool and model must be on all of them."""

    def __init__(
        self,
        preset: Preset,
        build: TaskBuilder,
        episodes: Sequence[Episode],
        frozen: FlatNetwork,
        inner_steps: int,
    ) -> None:
        self._devices, self._build, self._frozen = Devices(), build, frozen
        self._learner = dataclasses.replace(preset.learner, inner_steps=inner_steps)
        self._count = len(episodes)
        at_once = preset.tasks_at_once(episodes[0].support.size)
        size = self._devices.count * min(at_once, math.ceil(self._count / self._devices.count))
        # The last round is filled with repeats, so that it has the shape of the others.
        self._rounds = [
            [episodes[(start + i) % self._count] for i in range(size)]
            for start in range(0, self._count, size)
        ]
        self._programs = Programs(_evaluate, self._devices.mesh)

    def compile_ahead(self, pool: PyTree) -> None:
        """Compiles for the first round, and waits, so that timed steps have the processor."""
        first = self._rounds[0]
        tasks = self._devices.shard(self._build(first, self._devices.local_rows(len(first))))
        self._programs.start(self._learner, pool, self._frozen, tasks=tasks).result()

    def accuracies(self, pool: PyTree) -> list[float]:
        """Returns the share of each task's queries that are right."""
        devices, accuracies = self._devices, list[float]()
        pending = collections.deque[tuple[Array, np.ndarray]]()
        with bar("Evaluating", self._count) as advance:

            def collect() -> None:
                scores, targets = pending.popleft()
                log_probs = devices.gather(scores)[: self._count - len(accuracies)]
                if np.isnan(log_probs).any():
                    raise Diverged("A task's predictions became NaN. Try a lower inner_rate.")
                # Every task has its queries in the same order of classes.
                accuracies.extend(np.mean(log_probs.argmax(-1) == targets.argmax(-1), 1).tolist())
                advance(len(log_probs))

            for tasks in self._build.stream(self._rounds, devices.local_rows):
                sharded = devices.shard(tasks)
                scores = self._programs(self._learner, pool, self._frozen, tasks=sharded)
                pending.append((scores, tasks.query.targets[0]))
                if len(pending) > 1:
                    collect()
            collect()
        return accuracies
