"""The paper's feature function for MAML, and the batches that it takes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.features.forward import prompted_states
from metaprompter_jax.methods.choice import build_verbalizer
from metaprompter_jax.methods.maml import Key, Learner
from metaprompter_jax.methods.pool import PromptPool, init_pool
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.settings import Recipe
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.text.packing import PackedTexts, Shape, deal, pack, round_up
from metaprompter_jax.text.tokenizer import Tokens

# Bytes of activations that one set of texts may keep. A step holds a support and a query set.
ACTIVATION_MEMORY = 3.5e9


class PromptBatch(NamedTuple):
    """Texts in micro-batches, which lead every axis of `packed`. `order` finds each text's slot."""

    packed: PackedTexts
    queries: Float[Any, "chunks slots hidden"]
    order: Int[Any, " texts"]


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


def frozen_head(trainable: Any, encoder: Encoder) -> Callable[..., Array]:
    return jax.tree_util.Partial(Encoder.word_logits, encoder)


def build_learner(recipe: Recipe, second_order: bool = False) -> Learner:
    return Learner(
        features=prompted_features,
        head=frozen_head,
        verbalizer=build_verbalizer(recipe),
        inner_steps=recipe.inner_steps,
        inner_rate=recipe.inner_rate,
        second_order=second_order,
    )


def fresh_pool(encoder: Encoder, pieces: LabelPieces, recipe: Recipe, seed: int) -> PromptPool:
    """An untrained pool whose values are word embeddings of the label pieces."""
    vectors = encoder.words.embedding[np.unique(pieces.ids[pieces.weights > 0])]
    return init_pool(jax.random.key(seed), vectors, recipe.prompts, recipe.prompt_length)


class TextSize(NamedTuple):
    """The room that a text gets: its share of the packed tokens, and its row of the grid."""

    tokens: int
    width: int

    @classmethod
    def of(cls, groups: Sequence[Sequence[Tokens]], prompt_length: int) -> "TextSize":
        """A size that suits every group. Support and queries share one, so shapes stay few."""
        lengths = [[len(text.ids) + prompt_length for text in group] for group in groups]
        mean = max(math.ceil(np.mean(group)) for group in lengths)
        return cls(round_up(mean, 16), round_up(max(map(max, lengths)), 4))

    def texts_that_fit(self, config: EncoderConfig, memory: float) -> int:
        """How many texts' activations can be kept for a backward pass in `memory` bytes."""
        dense = self.tokens * (2 * config.hidden + config.intermediate)
        attention = self.width * (3 * config.hidden + config.heads * self.width)
        return max(1, int(memory / (4 * config.layers * (dense + attention))))


def prompt_batches(
    groups: Sequence[Sequence[Tokens]],
    queries: Sequence[Float[np.ndarray, "texts hidden"]],
    prompt_length: int,
    size: TextSize,
    most_texts: int,
) -> list[PromptBatch]:
    """One batch of one shape for each of several equally large groups of texts."""
    count, (mean, width) = len(groups[0]), size
    # Once recomputation is needed anyway, smaller micro-batches cost nothing more.
    chunks = 1 if count <= most_texts else min(count, math.ceil(3 * count / most_texts))
    slots = math.ceil(count / chunks)
    lengths = [np.array([len(text.ids) + prompt_length for text in group]) for group in groups]
    dealt = [deal(group, chunks) for group in lengths]
    fullest = max(
        int(group[hand].sum())
        for group, hands in zip(lengths, dealt, strict=True)
        for hand in hands
    )
    shape = Shape(slots * mean if fullest <= slots * mean else round_up(fullest, 8), slots, width)

    result = []
    for texts, known, hands in zip(groups, queries, dealt, strict=True):
        order = np.empty(count, np.int32)
        for chunk, hand in enumerate(hands):
            order[hand] = chunk * slots + np.arange(len(hand))
        packed = stack([pack([texts[i] for i in hand], shape, prompt_length) for hand in hands])
        padded = np.stack([known[np.resize(hand, slots)] for hand in hands])
        result.append(PromptBatch(packed, padded, order))
    return result


def stack(trees: Sequence[Any]) -> Any:
    """Joins like pytrees along a new leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
