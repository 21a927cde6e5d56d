"""Joins a preset's way of prompting to the one pool, verbalizer and MAML."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Float, PyTree

from metaprompter_jax.baselines.metaprompting import WholeModel, WholeModelPrompting
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.features.forward import TaskIndices
from metaprompter_jax.features.presets.fast import CachedPrompting
from metaprompter_jax.features.presets.frozen import NoPrompting
from metaprompter_jax.features.presets.paper import InputPrompting
from metaprompter_jax.features.recipes import build_verbalizer
from metaprompter_jax.methods.maml import Learner
from metaprompter_jax.methods.pool import PromptPool, init_pool
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.settings import PRESETS, Caching, Recipe
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.text.tokenizer import Tokens


class Prompting(Protocol):
    """Turns tokens into the batches that its feature function takes."""

    def expect(self, texts: Iterable[Tokens]) -> None:
        """A hint that these texts will soon be asked for, in this order."""

    def batches(self, *sides: Sequence[Sequence[Tokens]], rows: TaskIndices) -> Sequence[PyTree]:
        """A batch for the supports and one for the queries, each with a leading axis of `rows`.

        Shapes follow from all of the tasks, so that every process arrives at the same ones.
        """

    def most_texts(self, texts: Sequence[Tokens]) -> int:
        """How many such texts one batch should hold, to stay within memory."""

    def encode(
        self, pool: PromptPool, texts: Sequence[Tokens]
    ) -> Float[np.ndarray, "texts hidden"]:
        """Features for any number of texts, with no gradient."""


_KINDS: dict[str, Any] = {
    "fast": CachedPrompting,
    "paper": InputPrompting,
    "frozen": NoPrompting,
    "finetune": WholeModelPrompting,
    "metaprompting": WholeModelPrompting,
}


def build_prompting(
    backbone: Backbone, recipe: Recipe, caching: Caching = Caching(), second_order: bool = False
) -> Prompting:
    return _KINDS[recipe.preset](backbone, recipe, caching, second_order)


def build_learner(recipe: Recipe, second_order: bool = False) -> Learner:
    return Learner(
        features=_KINDS[recipe.preset].feature_function(second_order),
        head=WholeModel.encoder if recipe.tunes_model else frozen_head,
        verbalizer=build_verbalizer(recipe),
        inner_steps=recipe.inner_steps,
        inner_rate=recipe.inner_rate,
        second_order=second_order,
    )


def limit_depth(recipe: Recipe, backbone: Backbone) -> Recipe:
    """The default depth gives way to a shallow model. Any other is the user's mistake."""
    layers = backbone.encoder.config.layers
    if recipe.depth <= layers:
        return recipe
    if recipe.depth != PRESETS["fast"]["depth"]:
        raise InputError(f"depth must be at most the model's {layers} layers, not {recipe.depth}.")
    notify(f"The model has {layers} layers, so depth is {layers}, not {recipe.depth}.")
    return dataclasses.replace(recipe, depth=layers)


def frozen_head(trainable: Any, encoder: Encoder) -> Encoder:
    return encoder


def fresh_trainable(
    encoder: Encoder, pieces: LabelPieces, recipe: Recipe, seed: int
) -> PromptPool | WholeModel | None:
    """What the preset's inner and outer loops change, before they have."""
    if recipe.preset == "frozen":
        return None
    pool = fresh_pool(encoder, pieces, recipe, seed)
    if recipe.tunes_model:
        return WholeModel.of(encoder, pool.values.reshape(-1, encoder.config.hidden))
    return pool


def fresh_pool(encoder: Encoder, pieces: LabelPieces, recipe: Recipe, seed: int) -> PromptPool:
    """An untrained pool whose values are word embeddings of the label pieces."""
    vectors = encoder.word_vectors(jax.numpy.asarray(np.unique(pieces.ids[pieces.weights > 0])))
    return init_pool(jax.random.key(seed), vectors, recipe.prompts, recipe.prompt_length)
