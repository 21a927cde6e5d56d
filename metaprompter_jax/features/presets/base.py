"""A preset is all that one variant of the method brings to the one trainer and evaluator."""

import abc
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.features.cache import Extractor, FeatureCache
from metaprompter_jax.features.devices import activation_memory
from metaprompter_jax.features.forward import TaskIndices, mask_features
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.methods.maml import Key, Learner
from metaprompter_jax.methods.pool import PromptPool, init_pool
from metaprompter_jax.methods.verbalizers import Features
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.platforms import TunedJit, current_plan
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Recipe, Sampling, Schedule
from metaprompter_jax.storage.folders import Arrays
from metaprompter_jax.text.labels import LabelPieces

Side = Sequence[Sequence[Tokens]]
"""For each task of a meta-batch, its support's texts, or its queries, or its other texts."""


class Corpus(NamedTuple):
    """The training texts, for a preset that reads more of them than a task holds."""

    class_ids: Int[np.ndarray, " texts"] = np.zeros(0, np.int32)
    tokens: Callable[[Any], Tokens] = ().__getitem__
    """Gives the text in that row."""
    sampling: Sampling = Sampling()


class Preset(abc.ABC):
    """By default it trains a prompt pool on a frozen model, with the queries' cross-entropy."""

    features: ClassVar[Any]
    """`Learner.features`, as a static method. jit keys on it, so it cannot be a closure."""
    loss: ClassVar[Any] = None
    """`Learner.loss`, likewise."""
    predict: ClassVar[Any] = None
    """`Learner.predict`, likewise."""
    uses_disk: ClassVar[bool] = True
    memory_share: ClassVar[float] = 1.0

    def __init__(
        self, backbone: Backbone, recipe: Recipe, cache: FeatureCache, second_order: bool = False
    ) -> None:
        self.encoder, self.recipe = backbone.encoder, recipe
        self.cache = cache if self.uses_disk else FeatureCache(cache.most_bytes)
        self.memory = activation_memory()
        """Shapes follow from it, so processes that share steps set it from `Devices`."""
        self.sizes: list[TextSize] = []
        """Those that a run has planned for its tasks, the cheapest first."""
        self.corpus = Corpus()
        """A run's set-up puts its own here, before it calls `start`."""
        self.extractor = self.cached(backbone)
        self.learner = Learner(
            features=self.features,
            head=self.head,
            loss=self.loss,
            predict=self.predict,
            verbalizer=build_verbalizer(recipe),
            inner_steps=recipe.inner_steps,
            inner_rate=recipe.inner_rate,
            second_order=second_order,
        )

    @abc.abstractmethod
    def batches(self, *sides: Side, rows: TaskIndices) -> Sequence[PyTree]:
        """Builds the supports' batch and the queries', each with a leading axis of `rows`.

        Shapes follow from all of the tasks, so that every process arrives at the same ones.
        """

    def encode(
        self, trainable: PyTree, texts: Sequence[Tokens]
    ) -> Float[np.ndarray, "texts hidden"]:
        """Computes features for any number of texts, with no gradient, for a classifier."""
        raise NotImplementedError(f"preset={self.recipe.preset!r} serves no classifier.")

    def other_texts(self, episode: Episode) -> list[Tokens]:
        """Returns more texts for a training task's loss. `batches` gets any as a third side."""
        return []

    def extra(self, episode: Episode) -> PyTree:
        """Returns `Task.extra` for one training task."""
        return None

    @staticmethod
    def head(trainable: PyTree, encoder: Encoder) -> Encoder:
        return encoder

    def cached(self, backbone: Backbone) -> Extractor:
        """Says what is kept of each text between tasks. By default, h with no prompt."""
        encode = functools.partial(mask_features, self.encoder)
        return Extractor.of_rows(backbone.fingerprint, encode)

    def expect(self, texts: Iterable[Tokens]) -> None:
        """Fills the cache with texts that will soon be asked for, in this order."""
        self.cache.fill(self.extractor, texts)

    def hold(self, texts: Sequence[Tokens]) -> None:
        """Caches a whole run's texts before it starts, so that no step has to wait for that."""
        self.expect(texts)

    def need(self, *sides: Side) -> TextSize:
        """Returns the least size that holds these tasks. Support and queries share one."""
        return TextSize.of(itertools.chain(*sides), self.recipe.prompt_length)

    def size(self, *sides: Side) -> TextSize:
        """Returns the size that these tasks are padded to."""
        need = self.need(*sides)
        return next((size for size in self.sizes if size.holds(need)), need.rounded())

    def flops(self, size: TextSize) -> Any:
        """Estimates the work of one text's forward pass."""
        config = self.encoder.config
        # Attention runs at a fraction of the dense layers' rate, and the grid is copied.
        attention = size.width * config.hidden * (16 * size.width + 400)
        return config.layers * (size.tokens * config.dense_flops + attention)

    def tasks_at_once(self, support_texts: int) -> int:
        """Returns how many tasks one device should evaluate together."""
        plan = current_plan()
        if not plan.is_accelerator or self.recipe.tunes_model:  # Each task would copy the model.
            return 1
        return max(1, plan.batch_tokens // (support_texts * self.sizes[-1].width))

    def task_memory(self, tasks: int) -> float:
        """Returns the bytes for one set of texts, where the devices share that many tasks."""
        # Differentiating a gradient keeps about three times as much.
        memory = self.memory_share * self.memory / (3 if self.learner.second_order else 1)
        return memory / math.ceil(tasks / jax.device_count())

    def most_texts(self, texts: Sequence[Tokens]) -> int:
        """Says how many such texts one batch should hold, to stay within memory."""
        return len(texts)

    def start(self, pieces: LabelPieces, seed: int) -> PyTree:
        """Returns the untrained parameters: a pool drawn from the label words' embeddings."""
        ids, recipe = np.unique(pieces.ids[pieces.weights > 0]), self.recipe
        table = self.encoder.words.embedding[...]
        return _start_pool(np.uint32(seed), table, ids, recipe.prompts, recipe.prompt_length)

    @staticmethod
    def rates(schedule: Schedule) -> PyTree:
        """Returns adamW's rate, or one for each part of what is trained."""
        return schedule.outer_rate

    @staticmethod
    def stored(trainable: PyTree) -> Arrays:
        return trainable._asdict()

    @staticmethod
    def restore(arrays: Arrays) -> PyTree:
        return PromptPool(jnp.asarray(arrays["keys"]), jnp.asarray(arrays["values"]))


@functools.partial(TunedJit, static_argnums=(3, 4))
def _start_pool(
    seed: UInt32[Array, ""],
    embeddings: Float[Array, "vocabulary hidden"],
    ids: Int[Array, " words"],
    prompts: int,
    length: int,
) -> PromptPool:
    return init_pool(jax.random.key(seed), embeddings[ids], prompts, length)


class Frozen(Preset):
    """No prompt and no adaptation: a text's feature is computed once, and is its whole batch."""

    @staticmethod
    def features(trainable: None, encoder: Encoder, batch: Features, key: Key) -> Features:
        return batch

    def start(self, pieces: LabelPieces, seed: int) -> None:
        return None

    def batches(
        self, *sides: Side, rows: TaskIndices
    ) -> list[Float[np.ndarray, "tasks texts hidden"]]:
        return [np.stack([self.encode(None, groups[row]) for row in rows]) for groups in sides]

    def encode(self, trainable: None, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts hidden"]:
        return self.cache.rows(self.extractor, texts)
