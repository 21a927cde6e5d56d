"""Narrows an encoder's MLPs, which do two thirds of its work, to what one kind of text needs."""

from collections.abc import Sequence

import jax
import numpy as np
import scipy.linalg
from flax import nnx
from jaxtyping import Array, Float, Int

from metaprompter_jax.auto.students.heads import LinearMap
from metaprompter_jax.features.forward import packed_batches
from metaprompter_jax.models.layer import Layer, States
from metaprompter_jax.models.ops import LayerSeeds, gelu
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.sentence_model import SentenceEncoder
from metaprompter_jax.models.tuned import layer_weights
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.storage.folders import Arrays
from metaprompter_jax.text.packing import PackedTexts

_RIDGE = 0.01  # As a share of the mean input's variance.

Activations = Float[Array, "tokens neurons"]


def pruned_layers(network: SentenceEncoder, texts: Sequence[Tokens], neurons: int) -> Arrays:
    """Gives the weights of a BERT's layers, with that many neurons left in each MLP.

    Each layer keeps those that best predict the whole network's states on the texts, from the
    narrow network's. So it also mends the errors of the layers below it.
    """
    network, batches = nnx.clone(network), [packed for _, packed in packed_batches(texts)]
    is_token = np.concatenate([packed.cells < packed.grid.size for packed in batches])
    whole = narrow = [_embedded(network, packed) for packed in batches]
    for layer in network.transformer.layers:
        sums = [_summed(layer, *_opened(layer, *at)) for at in zip(whole, batches, strict=True)]
        opened = [_opened(layer, *at) for at in zip(narrow, batches, strict=True)]
        wanted, residuals, activations = (
            np.concatenate(parts)[is_token] for parts in (sums, *zip(*opened, strict=True))
        )
        # A token's error counts as it will after the norm.
        weights = 1 / wanted.var(axis=1)
        kept, down = sparse_regression(activations, wanted - residuals, weights, neurons)
        assert layer.up.bias is not None and layer.down.bias is not None
        layer.up.kernel.set_value(layer.up.kernel[...][:, kept])
        layer.up.bias.set_value(layer.up.bias[...][kept])
        layer.down.kernel.set_value(jax.device_put(down.weights))
        layer.down.bias.set_value(jax.device_put(down.bias))
        whole = [layer.output_norm(x) for x in sums]
        narrow = [layer.output_norm(_summed(layer, x, active[:, kept])) for x, active in opened]
    return jax.device_get(layer_weights(network))


def sparse_regression(
    x: Float[np.ndarray, "rows inputs"],
    y: Float[np.ndarray, "rows outputs"],
    weights: Float[np.ndarray, " rows"],
    count: int,
) -> tuple[Int[np.ndarray, " kept"], LinearMap]:
    """Picks `count` columns of x, and fits a weighted ridge regression of y on them.

    Each pick is the column that lowers the squared error most: |x_j · y|² / |x_j|², once the
    earlier picks are projected out of x. That is a Cholesky factorisation with chosen pivots.
    """
    x_mean, y_mean = (np.average(part, axis=0, weights=weights) for part in (x, y))
    roots = np.sqrt(weights)[:, None]
    x, y = roots * (x - x_mean[None]), roots * (y - y_mean[None])
    gram, products = x.T @ x, x.T @ y
    gram += _RIDGE * gram.diagonal().mean() * np.eye(len(gram), dtype=gram.dtype)
    unexplained, variances = products.copy(), gram.diagonal().copy()
    factor, kept = np.zeros_like(gram[:count]), np.zeros(count, int)
    for step in range(count):
        kept[step] = best = np.argmax(np.einsum("io,io->i", unexplained, unexplained) / variances)
        length = np.sqrt(variances[best])
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / length
        unexplained -= np.outer(factor[step], unexplained[best] / length)
        variances -= factor[step] ** 2
        variances[best] = np.inf
    kernel = scipy.linalg.solve(gram[np.ix_(kept, kept)], products[kept], assume_a="pos")
    return kept, LinearMap(kernel, y_mean - x_mean[kept] @ kernel)


@TunedJit
def _embedded(network: SentenceEncoder, packed: PackedTexts) -> States:
    return network.transformer.all_states(packed)[0]


@TunedJit
def _opened(layer: Layer, x: States, packed: PackedTexts) -> tuple[States, Activations]:
    """Runs a layer as far as its neurons. Gives the residual stream there, and the neurons."""
    attended = layer.attend(x, packed, LayerSeeds(), bias=None)
    x = layer.attention_norm(x + layer.output(attended))
    return x, gelu(layer.up(x))


@TunedJit
def _summed(layer: Layer, x: States, activations: Activations) -> States:
    """Goes on from there to the input of the layer's last norm."""
    return x + layer.down(activations)
