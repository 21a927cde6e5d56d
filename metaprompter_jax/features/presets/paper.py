"""The paper's prompting: the prompt enters with the word embeddings, so every layer runs again."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from metaprompter_jax.features.forward import TaskIndices, collect
from metaprompter_jax.features.presets.base import Preset, Side
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.methods.maml import Key
from metaprompter_jax.methods.pool import PromptPool, instance_prompt
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.packing import PackedTexts, balanced_groups, pack


class PromptBatch(NamedTuple):
    """Texts in micro-batches, which lead every axis of `packed`. `order` finds each text's slot."""

    packed: PackedTexts
    queries: Float[Any, "chunks slots hidden"]
    order: Int[Any, " texts"]


def prompted_states(
    pool: PromptPool,
    encoder: Encoder,
    packed: PackedTexts,
    queries: Float[Array, "texts hidden"],
    key: Key = None,
) -> Float[Array, "texts hidden"]:
    """Returns the feature h, with each text's own prompt entering at the embedding layer."""
    return encoder.mask_states(packed, jax.vmap(instance_prompt, (None, 0))(pool, queries), key)


_prompted = TunedJit(prompted_states)


def prompted_features(
    pool: PromptPool, encoder: Encoder, batch: PromptBatch, key: Key
) -> Float[Array, "texts hidden"]:
    """Returns h for a batch. Of several micro-batches, each is recomputed in the backward pass."""

    def encode(chunk: tuple[PackedTexts, Array, Key]) -> Array:
        return prompted_states(pool, encoder, *chunk)

    count, _, hidden = batch.queries.shape
    chunks = (batch.packed, batch.queries, None if key is None else jax.random.split(key, count))
    if count == 1:
        states = encode(jax.tree.map(lambda x: x[0], chunks))
    else:
        states = jax.lax.map(jax.checkpoint(encode), chunks)
    return states.reshape(-1, hidden)[batch.order]


class Paper(Preset):
    """Caches only the query q(x), and runs the whole model on each prompted text."""

    features: ClassVar[Any] = staticmethod(prompted_features)
    uses_disk = False  # q(x) is a small part of its work.

    @staticmethod
    def queries(batch: PromptBatch) -> Float[Array, "texts hidden"]:
        return batch.queries.reshape(-1, batch.queries.shape[-1])[batch.order]

    def batches(self, *sides: Side, rows: TaskIndices) -> list[PromptBatch]:
        size = self.size(*sides)
        return [self.side_batch(groups, rows, size) for groups in sides]

    def side_batch(self, groups: Side, rows: TaskIndices, size: TextSize) -> PromptBatch:
        memory = self.task_memory(len(groups))
        most, length = self.texts_that_fit(size, memory), self.recipe.prompt_length
        chosen = (groups[row] for row in rows)
        return stack(
            [prompt_batch(texts, self._queries(texts), length, size, most) for texts in chosen]
        )

    def encode(
        self, pool: PromptPool, texts: Sequence[Tokens]
    ) -> Float[np.ndarray, "texts hidden"]:
        queries = self._queries(texts)

        def run(encoder: Encoder, rows: np.ndarray, packed: PackedTexts) -> Array:
            return _prompted(pool, encoder, packed, queries[np.resize(rows, len(packed.grid))])

        return collect(
            run, self.encoder, texts, self.encoder.config.hidden, self.recipe.prompt_length
        )

    def _queries(self, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts hidden"]:
        return self.cache.rows(self.extractor, texts).reshape(-1, self.encoder.config.hidden)


def prompt_batch(
    texts: Sequence[Tokens],
    queries: Float[np.ndarray, "texts hidden"],
    prompt_length: int,
    size: TextSize,
    most_texts: int,
) -> PromptBatch:
    """Packs texts in a shape that follows from their count and `size` alone."""
    count = len(texts)
    # Once recomputation is needed anyway, smaller micro-batches cost nothing more.
    chunks = 1 if count <= most_texts else min(count, math.ceil(3 * count / most_texts))
    shape, order = size.shape(count, chunks), np.empty(count, np.int32)
    parts = balanced_groups(np.array([len(text.ids) for text in texts]), chunks)
    for chunk, part in enumerate(parts):
        order[part] = chunk * shape.texts + np.arange(len(part))
    packed = stack([pack([texts[i] for i in part], shape, prompt_length) for part in parts])
    padded = np.stack([queries[np.resize(part, shape.texts)] for part in parts])
    return PromptBatch(packed, padded, order)


def stack(trees: Sequence[PyTree]) -> PyTree:
    """Joins like pytrees along a new leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
