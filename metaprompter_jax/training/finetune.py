"""Fine-tunes a network's layers together with a head. Its embeddings stay frozen."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PyTree

from metaprompter_jax.errors import InputError
from metaprompter_jax.methods.maml import is_finite
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.tuned import layer_weights, with_weights
from metaprompter_jax.progress import bar
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays
from metaprompter_jax.text.packing import PackedTexts, Shape, pack, round_up

Losses = Callable[[Any, Any, PackedTexts, Any], Float[Array, " texts"]]
"""From the network, the head, a batch and its targets: the loss of each of its slots."""

FEW_SHOT_STEPS = 250  # The most that a few examples get by default.
_BATCH_TOKENS = 512  # In one batch of `fine_tune`.
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


class Batch(NamedTuple):
    packed: PackedTexts
    targets: PyTree
    counts: Float[Any, " texts"]
    """How much each slot's loss counts. An empty one's does not."""


class Budget(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float

    @classmethod
    def of(cls, arguments: Arguments, texts: int, hidden: int, epochs: int) -> Self:
        """Returns what was asked for, or else `epochs` of a few examples and three of many."""
        size = min(arguments.batch_size or min(16, math.ceil(texts / 4)), texts)
        epoch = math.ceil(texts / size)
        steps = max(3 * epoch, min(epochs * epoch, FEW_SHOT_STEPS))
        # It meets the usual rates: 2e-5 for a large model, 3e-5 for base, and 1e-4 for MiniLM.
        rate = arguments.learning_rate or 3e-5 * (768 / hidden) ** 1.5
        return cls(steps if arguments.steps is None else arguments.steps, size, rate)


def fine_tune(
    network: nnx.Module,
    head: PyTree,
    losses: Losses,
    texts: Sequence[Tokens],
    targets: PyTree,
    epochs: int,
    rate: float,
    seed: int = 0,
) -> tuple[Arrays, PyTree]:
    """Trains by epochs, and returns the layers and the head. `targets` has a row for each text."""
    rng, lengths = np.random.default_rng(seed), np.array([len(text.ids) for text in texts])
    shaped = [batch for _ in range(epochs) for batch in _epoch(lengths, rng)]
    # Every text counts the same, whatever the size of its batch.
    share = len(shaped) / (epochs * len(texts))
    batches = (_batch(texts, targets, rows, shape, share) for rows, shape in shaped)
    return _descend(network, head, losses, batches, len(shaped), rate)


def fine_tune_within(
    budget: Budget,
    network: nnx.Module,
    head: PyTree,
    losses: Losses,
    texts: Sequence[Tokens],
    targets: PyTree,
    rng: np.random.Generator,
    prompt_length: int = 0,
    fixed: PyTree = None,
) -> tuple[Arrays, PyTree]:
    """Trains for a budget of steps. `losses` gets `(targets, fixed, key)` as its targets."""
    if not budget.steps:
        return {}, head
    drawn = even_batches(texts, targets, budget.batch_size, budget.steps, rng, prompt_length)
    batches = (
        batch._replace(targets=(batch.targets, fixed, jax.random.key(rng.integers(2**31))))
        for batch in drawn
    )
    trained = _descend(network, head, losses, batches, budget.steps, budget.learning_rate)
    if not is_finite(trained):
        raise InputError(
            f"The weights became NaN or infinite. Lower learning_rate from {budget.learning_rate}."
        )
    return trained


def even_batches(
    texts: Sequence[Tokens],
    targets: PyTree,
    size: int,
    count: int,
    rng: np.random.Generator,
    prompt_length: int = 0,
) -> Iterator[Batch]:
    """Yields random batches of up to `size` texts, epoch after epoch, all in one shape.

    Each takes one text from every band of lengths, so that the shape wastes few tokens.
    """
    lengths = np.array([len(text.ids) + prompt_length for text in texts])
    epoch, batch_rows = math.ceil(len(texts) / size), list[np.ndarray]()
    while len(batch_rows) < count:
        order = np.lexsort((rng.random(len(texts)), -lengths))
        bands = np.split(order, range(epoch, len(order), epoch))
        order = np.concatenate([rng.permutation(band) for band in bands])
        batch_rows += [order[first::epoch] for first in rng.permutation(epoch)]
    tokens = max(int(lengths[rows].sum()) for rows in batch_rows)
    shape = Shape(round_up(tokens, 8), max(map(len, batch_rows)), round_up(int(lengths.max()), 2))
    for rows in batch_rows[:count]:
        yield _batch(texts, targets, rows, shape, 1 / len(rows), prompt_length)


def _batch(
    texts: Sequence[Tokens],
    targets: PyTree,
    rows: Int[np.ndarray, " rows"],
    shape: Shape,
    share: float,
    prompt_length: int = 0,
) -> Batch:
    slots = np.resize(rows, shape.texts)
    return Batch(
        packed=pack([texts[row] for row in rows], shape, prompt_length),
        targets=jax.tree.map(lambda x: x[slots], targets),
        counts=share * (np.arange(shape.texts) < len(rows)),
    )


def _epoch(
    lengths: Int[np.ndarray, " texts"], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Shape]]:
    """Yields shuffled batches, in one shape for each power of two, since compiling is slow."""
    widths, batches = 2 ** np.ceil(np.log2(lengths.clip(32))).astype(int), []
    for width in np.unique(widths).tolist():
        rows, tokens = rng.permutation(np.flatnonzero(widths == width)), max(_BATCH_TOKENS, width)
        shape = Shape(tokens, 2 * tokens // width, width)
        while len(rows):
            count = np.searchsorted(np.cumsum(lengths[rows[: shape.texts]]), tokens, side="right")
            batches.append((rows[:count], shape))
            rows = rows[count:]
    return (batches[index] for index in rng.permutation(len(batches)))


def _descend(
    network: nnx.Module,
    head: PyTree,
    losses: Losses,
    batches: Iterable[Batch],
    steps: int,
    rate: float,
) -> tuple[Arrays, PyTree]:
    """Runs Adam, at a rate that rises over the first tenth of the steps and then falls to zero."""
    rates = np.interp(np.arange(1, steps + 1) / (steps + 1), [0, 0.1, 1], [0, rate, 0])
    # A step overwrites its inputs, and the frozen network is shared.
    trained = jax.tree.map(jnp.copy, (layer_weights(network), head))
    state = _ADAM.init(trained)
    with bar("Fine-tuning", steps) as advance:
        for batch, step_rate in zip(batches, rates, strict=True):
            trained, state = _step(losses, network, trained, state, batch, step_rate)
            jax.block_until_ready((trained, state))
            advance(1)
    return jax.device_get(trained)


@functools.partial(TunedJit, static_argnums=0, donate_argnums=(2, 3))
def _step(
    losses: Losses, network: nnx.Module, trained: PyTree, state: PyTree, batch: Batch, rate: float
) -> PyTree:
    def loss(weights: PyTree) -> Array:
        layers, head = weights
        tuned = with_weights(network, layers)
        return batch.counts @ losses(tuned, head, batch.packed, batch.targets)

    updates, state = _ADAM.update(jax.grad(loss)(trained), state)
    return jax.tree.map(lambda weight, update: weight - rate * update, trained, updates), state
