"""The small networks of DS, HATT and MLADA, as functions of a dictionary of named weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from metaprompter_jax.baselines.token_vectors import TokenBatch
from metaprompter_jax.baselines.unprompted import split_sides
from metaprompter_jax.methods.maml import Key, Targets, Task
from metaprompter_jax.methods.verbalizers import Features, LogProbs
from metaprompter_jax.models.ops import dropout, lstm_cell, to_grid

Params = dict[str, Array]


def start_dense(rng: np.random.Generator, name: str, *shape: int) -> Params:
    """Draws a kernel, whose last axis is the outputs, and a bias, as PyTorch does."""
    bound = np.prod(shape[:-1]) ** -0.5
    shapes = {f"{name}.kernel": shape, f"{name}.bias": shape[-1:]}
    return {key: jnp.float32(rng.uniform(-bound, bound, size)) for key, size in shapes.items()}


def dense(
    weights: Params, name: str, x: Float[Array, "*rows inputs"]
) -> Float[Array, "*rows outputs"]:
    product = x @ weights[f"{name}.kernel"]
    return product + jnp.broadcast_to(weights[f"{name}.bias"], product.shape)


def drop(x: Float[Array, "*shape"], rate: float, key: Key) -> Float[Array, "*shape"]:
    return dropout(x, rate, None if key is None else jax.random.bits(key, (3,), jnp.uint32))


def start_attention(rng: np.random.Generator, inputs: int, units: int) -> Params:
    """Draws a BiLSTM with that many units a direction, and the layer that scores its states."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name in ("forward", "backward"):
        shapes[f"{name}.kernel"], shapes[f"{name}.bias"] = (inputs, 4 * units), (4 * units,)
        shapes[f"{name}.recurrent"] = (units, 4 * units)
    lstm = {
        name: jnp.float32(rng.uniform(-1, 1, size) / units**0.5) for name, size in shapes.items()
    }
    return lstm | start_dense(rng, "score", 2 * units, 1)


def token_attention(
    weights: Params,
    batch: TokenBatch,
    inputs: Float[Array, "tokens inputs"],
    rate: float = 0.0,
    key: Key = None,
) -> Float[Array, "texts width"]:
    """Weighs each text's tokens by a softmax over a BiLSTM of `inputs`. `rate` is dropout's."""
    filled, states = batch.packed.filled, []
    for name in ("forward", "backward"):
        gates = to_grid(dense(weights, name, inputs), batch.packed)
        states.append(_lstm(weights[f"{name}.recurrent"], gates, filled, name == "backward"))
    scores = dense(weights, "score", drop(jnp.concatenate(states, axis=-1), rate, key))
    return jax.nn.softmax(scores[..., 0], where=filled)


def _lstm(
    recurrent: Float[Array, "units gates"],
    from_inputs: Float[Array, "texts width gates"],
    filled: Bool[Array, "texts width"],
    reverse: bool,
) -> Float[Array, "texts width units"]:
    def step(carry: tuple[Array, Array], column: tuple[Array, Array]) -> tuple[tuple, Array]:
        (state, cell), (gates, is_token) = carry, column
        after = lstm_cell(gates + state @ recurrent, cell)
        # Zero on padding, so that the backward direction starts afresh at a text's last token.
        state, cell = (jnp.where(is_token[:, None], part, 0) for part in after)
        return (state, cell), state

    zeros = jnp.zeros((len(filled), len(recurrent)))
    columns = (from_inputs.swapaxes(0, 1), filled.T)
    return jax.lax.scan(step, (zeros, zeros), columns, reverse=reverse)[1].swapaxes(0, 1)


def ridge(
    features: Features, targets: Targets, penalty: Float[Array, ""] | float
) -> Float[Array, "hidden classes"]:
    """Fits a ridge regression in its dual form: W = Xᵀ(XXᵀ + penalty I)⁻¹Y."""
    gram = features @ features.T + penalty * jnp.eye(len(features))
    return features.T @ jnp.linalg.solve(gram, targets)


def start_ridge_head() -> Params:
    """Returns the base-10 logs of the penalty and of the logits' scale."""
    return {"ridge": jnp.array([-1.0, 0.0])}


def ridge_head(weights: Params, task: Task, features: Float[Array, "all hidden"]) -> LogProbs:
    """Fits the support's rows of `features`, and scores the queries' rows."""
    penalty, scale = 10 ** weights["ridge"]
    support, queries, _ = split_sides(task, features)
    return jax.nn.log_softmax(scale * queries @ ridge(support, task.support.targets, penalty))
