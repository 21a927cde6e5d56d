"""Meta-learning adversarial domain adaptation (Han et al., Findings of ACL 2021).

Tokens are weighed so as to classify well, without showing which classes a text comes from.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.baselines import layers
from metaprompter_jax.baselines.layers import Params
from metaprompter_jax.baselines.token_vectors import OnTokenVectors, TokenBatch
from metaprompter_jax.baselines.unprompted import episode_rng, in_float32, split_sides
from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.errors import notify
from metaprompter_jax.methods.maml import Key, Learner, Task, cross_entropy
from metaprompter_jax.methods.verbalizers import Features, LogProbs
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.presets import PRESETS
from metaprompter_jax.text.labels import LabelPieces

_UNITS = 128  # Of each direction of the BiLSTM.
_DISCRIMINATOR = (500, 256, 64, 2)  # Its layers' widths. The first is the most tokens it reads.
_DROPOUT = 0.2  # In the discriminator.


def attended_texts(weights: Params, encoder: Encoder, batch: TokenBatch, key: Key) -> Features:
    return batch.pooled(layers.token_attention(weights, batch, batch.vectors))


def discriminator_loss(
    weights: Params,
    queries: Float[Array, "queries width"],
    others: Float[Array, "others width"],
    key: Key,
) -> Float[Array, ""]:
    """Sums the cross-entropies of telling queries from other texts by their tokens' weights."""
    x = jnp.concatenate([queries, others])[:, : _DISCRIMINATOR[0]]
    x = jnp.pad(x, ((0, 0), (0, _DISCRIMINATOR[0] - x.shape[1])))
    for index in range(len(_DISCRIMINATOR) - 1):
        layer_key = None if key is None else jax.random.fold_in(key, index)
        x = layers.drop(jax.nn.relu(x) if index else x, _DROPOUT, layer_key)
        x = layers.dense(weights, f"discriminator.{index}", x)
    log_probs = jax.nn.log_softmax(x)
    return -log_probs[: len(queries), 1].mean() - log_probs[len(queries) :, 0].mean()


class Mlada(OnTokenVectors):
    settings = PRESETS["mlada"]
    features = staticmethod(attended_texts)

    @staticmethod
    @in_float32
    def predict(
        learner: Learner, weights: Params, encoder: Encoder, task: Task, key: Key
    ) -> LogProbs:
        features = learner.features(weights, encoder, task.support.batch, key)
        return layers.ridge_head(weights, task, features)

    @staticmethod
    @in_float32
    def loss(
        learner: Learner, weights: Params, encoder: Encoder, task: Task, key: Key
    ) -> Float[Array, ""]:
        """Adds the queries' loss and the discriminator's, which the BiLSTM raises."""
        batch = task.support.batch
        shares = layers.token_attention(weights, batch, batch.vectors)
        log_probs = layers.ridge_head(weights, task, batch.pooled(shares))
        # The same values, with the opposite gradient.
        _, queries, others = split_sides(task, 2 * jax.lax.stop_gradient(shares) - shares)
        adversarial = discriminator_loss(weights, queries, others, key) if len(others) else 0.0
        return cross_entropy(log_probs, task.query.targets) + adversarial

    def start(self, pieces: LabelPieces, seed: int) -> Params:
        if len(np.unique(self.corpus.class_ids)) == self.corpus.sampling.ways:
            notify("Every task has all of the classes, so MLADA's discriminator goes unused.")
        rng = np.random.default_rng(seed)
        weights = layers.start_attention(rng, self.encoder.config.hidden, _UNITS)
        for index, shape in enumerate(itertools.pairwise(_DISCRIMINATOR)):
            weights |= layers.start_dense(rng, f"discriminator.{index}", *shape)
        return weights | layers.start_ridge_head()

    def other_texts(self, episode: Episode) -> list[Tokens]:
        """Draws as many texts of the other training classes as there are queries."""
        rows = np.flatnonzero(~np.isin(self.corpus.class_ids, episode.classes))
        count = episode.query.size if len(rows) else 0
        return list(map(self.corpus.tokens, episode_rng(episode).choice(rows, count)))
