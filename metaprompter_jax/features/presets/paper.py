"""The paper's prompting: the prompt enters with the word embeddings, so every layer runs again."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.features.forward import TaskIndices, collect
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.methods.maml import Key
from metaprompter_jax.methods.pool import PromptPool, instance_prompt
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import tuned_jit
from metaprompter_jax.text.packing import PackedTexts, Shape, balanced_groups, pack, round_up
from metaprompter_jax.text.tokenizer import Tokens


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
    """The feature h, with each text's own prompt entering at the embedding layer."""
    return encoder.mask_states(packed, jax.vmap(instance_prompt, (None, 0))(pool, queries), key)


_prompted = tuned_jit(prompted_states)


def prompted_features(
    pool: PromptPool, encoder: Encoder, batch: PromptBatch, key: Key
) -> Float[Array, "texts hidden"]:
    """With several micro-batches, each is recomputed in the backward pass instead of being kept."""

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
    uses_disk = False  # q(x) is a small part of its work.

    def features(self) -> Callable[..., Array]:
        return prompted_features

    def batches(self, *sides: Sequence[Sequence[Tokens]], rows: TaskIndices) -> list[PromptBatch]:
        every = [group for groups in sides for group in groups]
        size = TextSize.of(every, self.recipe.prompt_length)
        return [self.side_batch(groups, rows, size) for groups in sides]

    def side_batch(
        self, groups: Sequence[Sequence[Tokens]], rows: TaskIndices, size: "TextSize"
    ) -> PromptBatch:
        most = size.texts_that_fit(self.encoder.config, self.task_memory(len(groups)))
        queries = {row: self._queries(groups[row]) for row in rows}
        return stack(prompt_batches(groups, queries, self.recipe.prompt_length, size, most, rows))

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


class TextSize(NamedTuple):
    """The room that a text gets: its share of the packed tokens, and its row of the grid."""

    tokens: int
    width: int

    @classmethod
    def of(
        cls,
        groups: Sequence[Sequence[Tokens]],
        prompt_length: int,
        token_rungs: int = 16,
        width_rungs: int = 4,
    ) -> "TextSize":
        """A size that suits every group. Support and queries share one, so shapes stay few."""
        lengths = [[len(text.ids) + prompt_length for text in group] for group in groups]
        mean = max(math.ceil(np.mean(group)) for group in lengths)
        return cls(round_up(mean, token_rungs), round_up(max(map(max, lengths)), width_rungs))

    def texts_that_fit(self, config: EncoderConfig, memory: float) -> int:
        """How many texts' activations can be kept for a backward pass in `memory` bytes."""
        dense = self.tokens * (2 * config.hidden + config.intermediate)
        attention = self.width * (3 * config.hidden + config.heads * self.width)
        return max(1, int(memory / (4 * config.layers * (dense + attention))))


def prompt_batches(
    groups: Sequence[Sequence[Tokens]],
    queries: Mapping[int, Float[np.ndarray, "texts hidden"]],
    prompt_length: int,
    size: TextSize,
    most_texts: int,
    rows: TaskIndices,
) -> list[PromptBatch]:
    """A batch for each of the groups in `rows`, of a shape that suits all of the groups."""
    count, (mean, width) = len(groups[0]), size
    # Once recomputation is needed anyway, smaller micro-batches cost nothing more.
    chunks = 1 if count <= most_texts else min(count, math.ceil(3 * count / most_texts))
    slots = math.ceil(count / chunks)
    lengths = [np.array([len(text.ids) + prompt_length for text in group]) for group in groups]
    divided = [balanced_groups(group, chunks) for group in lengths]
    fullest = max(
        int(group[part].sum())
        for group, parts in zip(lengths, divided, strict=True)
        for part in parts
    )
    shape = Shape(slots * mean if fullest <= slots * mean else round_up(fullest, 8), slots, width)

    result = []
    for row in rows:
        texts, known, parts = groups[row], queries[row], divided[row]
        order = np.empty(count, np.int32)
        for chunk, part in enumerate(parts):
            order[part] = chunk * slots + np.arange(len(part))
        packed = stack([pack([texts[i] for i in part], shape, prompt_length) for part in parts])
        padded = np.stack([known[np.resize(part, slots)] for part in parts])
        result.append(PromptBatch(packed, padded, order))
    return result


def stack(trees: Sequence[Any]) -> Any:
    """Joins like pytrees along a new leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
