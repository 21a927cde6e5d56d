"""Hybrid attention prototypical networks (Gao, Han, Liu and Sun, AAAI 2019).

A query weighs a class's examples by their likeness to it, and the class weighs the dimensions.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.baselines.layers import Params, dense, drop, start_dense
from metaprompter_jax.baselines.token_vectors import OnTokenVectors, TokenBatch
from metaprompter_jax.baselines.unprompted import in_float32, split_sides
from metaprompter_jax.methods.maml import Key, Learner, Task
from metaprompter_jax.methods.verbalizers import LogProbs
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import to_grid
from metaprompter_jax.settings.presets import PRESETS
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.text.packing import PackedTexts

_FILTERS = 230  # Of the convolution that encodes a text.
_WINDOW = 3  # Tokens that a filter sees.
_DROPOUT = 0.5


def convolved_texts(
    weights: Params, encoder: Encoder, batch: TokenBatch, key: Key
) -> Float[Array, "texts filters"]:
    """Returns each filter's greatest response over a text's tokens."""
    responses = _convolve(weights, "encoder", batch.vectors, batch.packed)
    return jnp.where(batch.packed.filled[..., None], responses, 0).max(axis=1)


def dimension_weights(
    weights: Params, support: Float[Array, "classes shots filters"], key: Key
) -> Float[Array, "classes filters"]:
    """Weighs each class's dimensions, by three convolutions along its examples."""
    classes, shots, filters = support.shape
    x = support.swapaxes(1, 2).reshape(classes * filters, shots, 1)
    x = drop(_convolve(weights, "second", _convolve(weights, "first", x)), _DROPOUT, key)
    # The original's ReLU can leave every dimension a weight of zero, and no gradient to recover.
    return jax.nn.softplus(dense(weights, "third", x.reshape(classes, filters, -1)))[..., 0]


def prototypes(
    weights: Params,
    support: Float[Array, "classes shots filters"],
    queries: Float[Array, "queries filters"],
) -> Float[Array, "queries classes filters"]:
    """Averages each class's examples s for each query q, by softmax(Σ tanh(g(q) ⊙ g(s)))."""
    examples, asked = (dense(weights, "likeness", x) for x in (support, queries))
    likeness = jnp.tanh(asked[:, None, None] * examples[None]).sum(axis=-1)
    return jnp.einsum("qcs,csf->qcf", jax.nn.softmax(likeness), support)


def _convolve(
    weights: Params, name: str, x: Array, packed: PackedTexts | None = None
) -> Float[Array, "rows length outputs"]:
    """Applies a zero-padded convolution and ReLU. It multiplies first, so `x` may be packed."""
    kernel = weights[f"{name}.kernel"]
    inputs, window, outputs = kernel.shape
    products = x @ kernel.reshape(inputs, window * outputs)
    if packed is not None:
        products = to_grid(products, packed)
    padded = jnp.pad(products, ((0, 0), ((window - 1) // 2, window // 2), (0, 0)))
    taps = jnp.split(padded, window, axis=-1)
    total = sum(tap[:, at : at + products.shape[1]] for at, tap in enumerate(taps))
    return jax.nn.relu(total + weights[f"{name}.bias"][None, None])


class Hatt(OnTokenVectors):
    settings = PRESETS["hatt"]
    features = staticmethod(convolved_texts)

    @staticmethod
    @in_float32
    def predict(
        learner: Learner, weights: Params, encoder: Encoder, task: Task, key: Key
    ) -> LogProbs:
        features = learner.features(weights, encoder, task.support.batch, None)
        support, queries, _ = split_sides(task, features)
        support = support.reshape(task.support.targets.shape[1], -1, _FILTERS)
        gaps = prototypes(weights, support, queries) - queries[:, None]
        distances = (dimension_weights(weights, support, key)[None] * gaps**2).sum(axis=-1)
        return jax.nn.log_softmax(-distances)

    def start(self, pieces: LabelPieces, seed: int) -> Params:
        rng, shots = np.random.default_rng(seed), self.corpus.sampling.shots
        return (
            start_dense(rng, "encoder", self.encoder.config.hidden, _WINDOW, _FILTERS)
            | start_dense(rng, "likeness", _FILTERS, _FILTERS)
            | start_dense(rng, "first", 1, shots, 32)
            | start_dense(rng, "second", 32, shots, 64)
            | start_dense(rng, "third", shots * 64, 1)
        )
