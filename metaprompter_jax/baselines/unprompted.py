"""What the baselines with no prompt share: a task's texts go through them as one batch."""

import abc
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.features.forward import TaskIndices
from metaprompter_jax.features.presets.base import Preset, Side
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.methods.maml import Task
from metaprompter_jax.runtime.tokenizer import Tokens

# JAX's default would round a function's matrix products on a GPU or a TPU.
in_float32 = jax.default_matmul_precision("highest")


class Unprompted(Preset):
    """The support's batch holds the queries and the other texts too: one pass compiles sooner."""

    @abc.abstractmethod
    def batch(self, groups: Side, rows: TaskIndices, size: TextSize) -> PyTree:
        """Makes a batch of that size for each of the groups in `rows`."""

    def batches(self, *sides: Side, rows: TaskIndices) -> list[PyTree]:
        return [self.batch(_joined(sides), rows, self.size(*sides)), None]

    def need(self, *sides: Side) -> TextSize:
        return super().need(_joined(sides))


def _joined(sides: Sequence[Side]) -> list[list[Tokens]]:
    return [[text for side in task for text in side] for task in zip(*sides, strict=True)]


def split_sides(task: Task, rows: Float[Array, "texts size"]) -> list[Array]:
    """Splits a task's rows into the support's, the queries' and the other texts'."""
    support = len(task.support.targets)
    return jnp.split(rows, [support, support + len(task.query.targets)])


def episode_rng(episode: Episode) -> np.random.Generator:
    """Returns a generator seeded by the task, so that resumed runs and all processes draw alike."""
    return np.random.default_rng([*episode.support.flat, *episode.query.flat])
