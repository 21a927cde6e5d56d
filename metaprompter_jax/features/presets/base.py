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
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.cache import Extractor, FeatureCache
from metaprompter_jax.features.devices import activation_memory
from metaprompter_jax.features.forward import TaskIndices, mask_features
from metaprompter_jax.features.sizes import TextSize, texts_that_fit
from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.methods.inner_updates import InnerUpdate, Sgd
from metaprompter_jax.methods.maml import Key, Learner
from metaprompter_jax.methods.parts import Params
from metaprompter_jax.methods.pool import Attention, DotProduct, PromptPool, init_pool
from metaprompter_jax.methods.verbalizers import Features
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.platforms import TunedJit, current_plan
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Recipe, Sampling, Schedule
from metaprompter_jax.settings.parts import Slot
from metaprompter_jax.settings.presets import PRESETS, PresetSettings
from metaprompter_jax.storage.folders import Arrays, group, grouped
from metaprompter_jax.text.labels import LabelPieces

ATTENTION = Slot("attention", Attention, {"dot_product": DotProduct})
INNER_UPDATE = Slot("inner_update", InnerUpdate, {"sgd": Sgd})

Side = Sequence[Sequence[Tokens]]
"""For each task of a meta-batch, its support's texts, or its queries, or its other texts."""


class Corpus(NamedTuple):
    """The training texts, for a preset that reads more of them than a task holds."""

    class_ids: Int[np.ndarray, " texts"] = np.zeros(0, np.int32)
    tokens: Callable[[Any], Tokens] = ().__getitem__
    """Gives the text in that row."""
    sampling: Sampling = Sampling()


class Preset(abc.ABC):
    """A variant of the method. By default it trains a pool, with the queries' cross-entropy.

    Give `meta_train` a subclass as `preset`. `Fast` and `Paper` are the ones to start from.

    Args:
        backbone: The frozen model.
        recipe: The settings of the pool and of its predictions.
        cache: Keeps what is computed once for each text.
        second_order: Whether MAML differentiates through the inner steps.

    Example:
        >>> from metaprompter_jax.features.presets.fast import Fast
        >>> class Wide(Fast):
        ...     defaults = {"prompts": 16}
        >>> [Wide.settings.defaults[name] for name in ("prompts", "depth")]
        [16, 4]
    """

    defaults: ClassVar[dict[str, Any]] = {}
    """Settings of `meta_train` in which a subclass departs from its parent."""
    settings: ClassVar[PresetSettings] = PRESETS["paper"]
    """All of its defaults, and what it cannot do."""
    features: ClassVar[Any]
    """`Learner.features`, as a static method. jit keys on it, so it cannot be a closure."""
    loss: ClassVar[Any] = None
    """`Learner.loss`, likewise."""
    predict: ClassVar[Any] = None
    """`Learner.predict`, likewise."""
    queries: ClassVar[Any] = None
    """A static method that gives a batch's queries to the pool, for the logs."""
    uses_disk: ClassVar[bool] = True
    memory_share: ClassVar[float] = 1.0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        inherited, chosen = cls.settings, vars(cls).get("defaults", {})
        long = {name: x for name, x in inherited.for_long_texts.items() if name not in chosen}
        cls.settings = inherited._replace(defaults=inherited.defaults | chosen, for_long_texts=long)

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
            inner_update=INNER_UPDATE.build(recipe),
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

    def hold(self, texts: Sequence[Tokens], share: float = 1.0) -> None:
        """Caches a run's texts before it starts. On a device, they get `share` of `memory`."""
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

    def texts_that_fit(self, size: TextSize, memory: float) -> int:
        """Counts the texts whose activations a backward pass can keep in `memory` bytes."""
        return texts_that_fit(size, self.encoder.config, memory)

    def runs_at_once(self, size: TextSize, tasks: int) -> int:
        """Returns how many runs, of that many tasks a step, fit the memory that one may use."""
        if self.recipe.tunes_model:  # Each would have a model, its gradient and its moments.
            return 1
        sampling = self.corpus.sampling
        texts = sampling.ways * (sampling.shots + 1 + sampling.queries)  # A name may be a shot.
        return max(1, self.texts_that_fit(size, self.task_memory(tasks)) // texts)

    def most_texts(self, texts: Sequence[Tokens]) -> int:
        """Says how many such texts one batch should hold, to stay within memory."""
        return len(texts)

    def start(self, pieces: LabelPieces, seed: int) -> PyTree:
        """Returns the untrained parameters: a pool drawn from the label words' embeddings."""
        ids, recipe = np.unique(pieces.ids[pieces.weights > 0]), self.recipe
        table = self.encoder.words.embedding[...]
        pool, key = _start_pool(np.uint32(seed), table, ids, recipe.prompts, recipe.prompt_length)

        def queries(count: int) -> Array:
            rows = np.random.default_rng(seed).permutation(len(self.corpus.class_ids))[:count]
            return jnp.asarray(mask_features(self.encoder, [*map(self.corpus.tokens, rows)]))

        attention = _attention(recipe)
        keys, params = attention.start(pool.keys, queries, key)
        if np.shape(keys) != pool.keys.shape:
            raise InputError(f"The keys must have shape {pool.keys.shape}, not {np.shape(keys)}.")
        pool = PromptPool(
            jnp.asarray(keys, pool.keys.dtype), pool.values, attention, _floats(params)
        )
        return pool._replace(update_params=_floats(self.learner.inner_update.start(pool.adaptable)))

    @staticmethod
    def rates(schedule: Schedule) -> PyTree:
        """Returns AdamW's rate, or one for each part of what is trained. 0 marks a constant."""
        return schedule.outer_rate

    @staticmethod
    def stored(trainable: PyTree) -> Arrays:
        params = grouped(attention=trainable.attention_params, update=trainable.update_params)
        # A save gives a scalar an axis, so all get one.
        return trainable.adaptable | {name: array[None] for name, array in params.items()}

    @staticmethod
    def restore(arrays: Arrays, recipe: Recipe) -> PyTree:
        def params(part: str) -> Params:
            return {name: jnp.asarray(array[0]) for name, array in group(arrays, part).items()}

        keys, values = jnp.asarray(arrays["keys"]), jnp.asarray(arrays["values"])
        return PromptPool(keys, values, _attention(recipe), params("attention"), params("update"))


def _attention(recipe: Recipe) -> Attention:
    """Builds the attention with arrays for its floats, as a pool's other leaves are."""
    return jax.tree.map(lambda x: jnp.asarray(x, np.float32), ATTENTION.build(recipe))


def _floats(params: Any) -> Params:
    """Checks and converts the parameters that a part starts with."""
    try:
        return {str(name): jnp.asarray(array, np.float32) for name, array in params.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"A part's parameters must be arrays by name, not {params!r:.80}."
        ) from error


@functools.partial(TunedJit, static_argnums=(3, 4))
def _start_pool(
    seed: UInt32[Array, ""],
    embeddings: Float[Array, "vocabulary hidden"],
    ids: Int[Array, " words"],
    prompts: int,
    length: int,
) -> tuple[PromptPool, PRNGKeyArray]:
    """Returns a pool, and a key for the attention to start with."""
    key = jax.random.key(seed)
    return init_pool(key, embeddings[ids], prompts, length), jax.random.fold_in(key, 2)


class Frozen(Preset):
    """No prompt and no adaptation: a text's feature is computed once, and is its whole batch."""

    settings = PRESETS["frozen"]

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
