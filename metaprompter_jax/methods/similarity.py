"""Similarity measures over the last axis. Leading axes broadcast.

`measure(a, b)` compares row with row, and `measure(a[:, None], b[None])` every row with every row.
A zero vector, or for Spearman a constant one, has similarity 0 to anything.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from metaprompter_jax.methods.ranks import centred_ranks

Vectors = Float[ArrayLike, "*#batch hidden"]
Scores = Float[Array, "*batch"]

MEASURES = ("cosine", "pruned_cosine", "spearman")


def unit(x: Float[Array, "*batch hidden"]) -> Float[Array, "*batch hidden"]:
    # The floor keeps the value and its gradient finite for a zero vector.
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-12))


@jax.jit
def cosine(a: Vectors, b: Vectors) -> Scores:
    return jnp.einsum("...h,...h->...", unit(jnp.asarray(a)), unit(jnp.asarray(b)))


@jax.jit
def pruned_cosine(a: Vectors, b: Vectors, dimension: Int[ArrayLike, ""]) -> Scores:
    """The cosine with one dimension set to zero: see `dominant_dimension`."""
    return cosine(*(jnp.asarray(x).at[..., dimension].set(0) for x in (a, b)))


@jax.jit
def spearman(a: Vectors, b: Vectors) -> Scores:
    """The correlation of the ranks, which is the cosine of the centred ranks."""
    return cosine(centred_ranks(a), centred_ranks(b))


def dominant_dimension(features: Float[np.ndarray, "*batch hidden"]) -> int:
    """The dimension with the largest mean absolute value."""
    sizes = np.abs(features)
    return int(sizes.reshape(-1, sizes.shape[-1]).mean(axis=0).argmax())


def compare(measure: str, a: Vectors, b: Vectors, dominant: Int[ArrayLike, ""]) -> Scores:
    """One of `MEASURES`, by name. Only `pruned_cosine` uses `dominant`."""
    if measure == "pruned_cosine":
        return pruned_cosine(a, b, dominant)
    return {"cosine": cosine, "spearman": spearman}[measure](a, b)
