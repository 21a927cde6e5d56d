"""Distributional signatures (Bao, Wu, Chang and Barzilay, ICLR 2020).

A token's weight in its text follows from two statistics, and not from the word itself.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.baselines import layers
from metaprompter_jax.baselines.token_vectors import OnTokenVectors, TokenBatch
from metaprompter_jax.baselines.unprompted import in_float32, split_sides
from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.methods.maml import Key, Learner, Task
from metaprompter_jax.methods.verbalizers import Features, LogProbs
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.settings.meta_training import Recipe, Schedule
from metaprompter_jax.settings.presets import PRESETS
from metaprompter_jax.storage.folders import Arrays
from metaprompter_jax.text.labels import LabelPieces

_UNITS = 25  # Of each direction of the BiLSTM.
_DROPOUT = 0.1
_RARE = 1e-5  # ε: the frequency at which a token's rarity is a half.


class DsModel(NamedTuple):
    weights: layers.Params
    counts: Float[Array, " vocabulary"]
    """Of each token in the training classes. They are saved with the weights, but not learned."""


def signatures(counts: Float[Array, " vocabulary"], task: Task) -> Float[Array, "tokens 2"]:
    """Returns each token's rarity, ε / (ε + P(token)), and its pull, max_y |x·W_y|.

    x is the token's vector, and W a ridge fit to the mean vectors of the support's texts.
    """
    batch = task.support.batch
    rarity = _RARE / (_RARE + counts[batch.packed.ids] / jnp.maximum(counts.sum(), 1))
    filled = batch.packed.filled
    means, *_ = split_sides(task, batch.pooled(filled / filled.sum(axis=1, keepdims=True)))
    pulls = batch.vectors @ layers.ridge(means, task.support.targets, 1.0)
    return jax.lax.stop_gradient(jnp.stack([rarity, jnp.abs(pulls).max(axis=1)], axis=1))


def weighted_sums(
    model: DsModel, encoder: Encoder, signed: tuple[TokenBatch, Float[Array, "tokens 2"]], key: Key
) -> Features:
    batch, inputs = signed
    return batch.pooled(layers.token_attention(model.weights, batch, inputs, _DROPOUT, key))


class Ds(OnTokenVectors):
    settings = PRESETS["ds"]
    features = staticmethod(weighted_sums)

    @staticmethod
    @in_float32
    def predict(
        learner: Learner, model: DsModel, encoder: Encoder, task: Task, key: Key
    ) -> LogProbs:
        counts = model.counts if task.extra is None else jnp.maximum(model.counts - task.extra, 0)
        signed = task.support.batch, signatures(counts, task)
        return layers.ridge_head(model.weights, task, learner.features(model, encoder, signed, key))

    def start(self, pieces: LabelPieces, seed: int) -> DsModel:
        attention = layers.start_attention(np.random.default_rng(seed), 2, _UNITS)
        counts = self._counts(np.unique(self.corpus.class_ids))
        return DsModel(attention | layers.start_ridge_head(), jnp.asarray(counts))

    def extra(self, episode: Episode) -> Float[np.ndarray, " vocabulary"] | None:
        """Returns the counts to leave out, so that a task's classes are as new as a test's."""
        has_others = len(episode.classes) < len(self._ids_by_class)
        return self._counts(episode.classes) if has_others else None

    @staticmethod
    def rates(schedule: Schedule) -> DsModel:
        return DsModel._make([schedule.outer_rate, 0.0])

    @staticmethod
    def stored(trainable: DsModel) -> dict:
        return trainable.weights | {"counts": trainable.counts}

    @staticmethod
    def restore(arrays: Arrays, recipe: Recipe) -> DsModel:
        weights = OnTokenVectors.restore(arrays, recipe)
        return DsModel(weights, weights.pop("counts"))

    def _counts(self, classes: Int[np.ndarray, " classes"]) -> Float[np.ndarray, " vocabulary"]:
        counts = np.zeros(self.encoder.config.vocabulary, np.float32)
        for index in classes:
            counts += np.bincount(self._ids_by_class[index], minlength=len(counts))
        return counts

    @functools.cached_property
    def _ids_by_class(self) -> list[Int[np.ndarray, " tokens"]]:
        class_ids, tokens, _ = self.corpus
        by_class = (np.flatnonzero(class_ids == index) for index in np.unique(class_ids))
        return [np.concatenate([tokens(row).ids for row in rows]) for rows in by_class]
