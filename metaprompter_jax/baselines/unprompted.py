"""What the baselines with no prompt share: a task's texts go through them as one batch."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.features.forward import TaskIndices
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.methods.maml import Task
from metaprompter_jax.runtime.tokenizer import Tokens


class Unprompted(Preset):
    """The support's batch holds the queries and the other texts too: one pass compiles sooner."""

    @abc.abstractmethod
    def batch(
        self, groups: Sequence[Sequence[Tokens]], rows: TaskIndices, size: TextSize
    ) -> PyTree:
        """Makes a batch of that size for each of the groups in `rows`."""

    def batches(self, *sides: Sequence[Sequence[Tokens]], rows: TaskIndices) -> list[PyTree]:
        return [self.batch(_joined(sides), rows, self.size(*sides)), None]

    def need(self, *sides: Sequence[Sequence[Tokens]]) -> TextSize:
        return super().need(_joined(sides))


def _joined(sides: Sequence[Sequence[Sequence[Tokens]]]) -> list[list[Tokens]]:
    return [[text for side in task for text in side] for task in zip(*sides, strict=True)]


def split_sides(task: Task, rows: Float[Array, "texts size"]) -> list[Array]:
    """The rows of the support, of the queries and of the other texts."""
    support = len(task.support.targets)
    return jnp.split(rows, [support, support + len(task.query.targets)])


def episode_rng(episode: Episode) -> np.random.Generator:
    """Seeded by the task itself, so that a resumed run and every process draw alike."""
    return np.random.default_rng([*episode.support.flat, *episode.query.flat])


def in_float32(function: Callable[..., Array]) -> Callable[..., Array]:
    """JAX's default would round its matrix products on a GPU or a TPU."""

    @functools.wraps(function)
    def scoped(*arguments: Any) -> Array:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return scoped
