"""Fine-tunes a network's layers together with a head. Its embeddings stay frozen."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from metaprompter_jax.models.ops import tuned_jit
from metaprompter_jax.models.tuned import layer_weights, with_weights
from metaprompter_jax.progress import bar
from metaprompter_jax.storage import Arrays
from metaprompter_jax.text.packing import PackedTexts, Shape, pack
from metaprompter_jax.text.tokenizer import Tokens

Losses = Callable[[Any, Any, PackedTexts, Any], Float[Array, " texts"]]
"""From the network, the head, a batch and its targets: the loss of each of its slots."""

_BATCH_TOKENS = 512
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


def fine_tune(
    network: Any,
    head: Any,
    losses: Losses,
    texts: Sequence[Tokens],
    targets: Any,
    epochs: int,
    rate: float,
    seed: int = 0,
) -> tuple[Arrays, Any]:
    """Gives the layers' weights and the head. `targets` is a tree of arrays, a row for each text.

    Adam's rate rises over the first tenth of the steps, and then falls to zero.
    """
    rng, lengths = np.random.default_rng(seed), np.array([len(text.ids) for text in texts])
    plan = [batch for _ in range(epochs) for batch in _epoch(lengths, rng)]
    rates = np.interp(np.arange(1, len(plan) + 1) / (len(plan) + 1), [0, 0.1, 1], [0, rate, 0])
    trained = (layer_weights(network), head)
    state, share = _ADAM.init(trained), len(plan) / (epochs * len(texts))
    with bar("Fine-tuning", len(plan)) as advance:
        for (rows, shape), own in zip(plan, rates, strict=True):
            # Every text counts the same, whatever the size of its batch.
            counts = share * (np.arange(shape.texts) < len(rows))
            slots = np.resize(rows, shape.texts)
            wanted = jax.tree.map(lambda x, slots=slots: x[slots], targets)
            batch = pack([texts[row] for row in rows], shape), wanted, counts
            trained, state = jax.block_until_ready(
                _step(losses, network, trained, state, batch, own)
            )
            advance(1)
    return jax.device_get(trained)


def _epoch(
    lengths: Int[np.ndarray, " texts"], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Shape]]:
    """Shuffled batches, of one shape for each power of two, since each takes seconds to compile."""
    widths, found = 2 ** np.ceil(np.log2(lengths.clip(32))).astype(int), []
    for width in np.unique(widths).tolist():
        rows, tokens = rng.permutation(np.flatnonzero(widths == width)), max(_BATCH_TOKENS, width)
        shape = Shape(tokens, 2 * tokens // width, width)
        while len(rows):
            count = np.searchsorted(np.cumsum(lengths[rows[: shape.texts]]), tokens, side="right")
            found.append((rows[:count], shape))
            rows = rows[count:]
    return (found[index] for index in rng.permutation(len(found)))


@functools.partial(tuned_jit, static_argnums=0)
def _step(losses: Losses, network: Any, trained: Any, state: Any, batch: Any, rate: Any) -> Any:
    packed, targets, counts = batch

    def loss(own: Any) -> Array:
        return counts @ losses(with_weights(network, own[0]), own[1], packed, targets)

    updates, state = _ADAM.update(jax.grad(loss)(trained), state)
    return jax.tree.map(lambda weight, update: weight - rate * update, trained, updates), state
