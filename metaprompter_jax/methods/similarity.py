"""Similarity measures over the last axis. Leading axes broadcast.

`measure(a, b)` compares row with row, and `measure(a[:, None], b[None])` every row with every row.
A zero vector, or for Spearman a constant one, has similarity 0 to anything.
One that holds a NaN has similarity NaN.
"""

import jax
import jax.numpy as jnp
import jax.scipy.stats
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

VectorsLike = Float[ArrayLike, "*#batch hidden"]
Similarities = Float[Array, "*batch"]

MEASURES = ("cosine", "pruned_cosine", "spearman")


def unit(x: Float[Array, "*batch hidden"]) -> Float[Array, "*batch hidden"]:
    """Scales vectors to unit length: x / |x|."""
    # The floor keeps the value and its gradient finite for a zero vector.
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-12))


@jax.jit
def cosine(a: VectorsLike, b: VectorsLike) -> Similarities:
    """Computes the cosine similarity, a · b / (|a| |b|).

    Args:
        a: Vectors along the last axis.
        b: The same. Leading axes broadcast.

    Returns:
        One value from -1 to 1 for each pair of vectors.

    Example:
        >>> import numpy as np
        >>> round(float(cosine(np.array([3.0, 4.0]), np.array([1.0, 0.0]))), 3)
        0.6
    """
    a, b = unit(jnp.asarray(a)), unit(jnp.asarray(b))
    return jnp.einsum("...h,...h->...", a, b, precision="highest")


@jax.jit
def pruned_cosine(a: VectorsLike, b: VectorsLike, dimension: Int[ArrayLike, ""]) -> Similarities:
    """Computes the cosine with one dimension set to zero.

    Args:
        a: Vectors along the last axis.
        b: The same. Leading axes broadcast.
        dimension: The one to leave out: see `dominant_dimension`.

    Returns:
        One value from -1 to 1 for each pair of vectors.

    Example:
        >>> import numpy as np
        >>> round(float(pruned_cosine(np.array([3.0, 4, 90]), np.array([1.0, 0, 80]), 2)), 3)
        0.6
    """
    # A product, so that a NaN in that dimension still shows.
    return cosine(*(jnp.asarray(x).at[..., dimension].multiply(0) for x in (a, b)))


@jax.jit
def spearman(a: VectorsLike, b: VectorsLike) -> Similarities:
    """Computes the rank correlation, cos(rank(a) - m, rank(b) - m), where m is the mean rank.

    Args:
        a: Vectors along the last axis.
        b: The same. Leading axes broadcast.

    Returns:
        One value from -1 to 1 for each pair of vectors.

    Example:
        >>> import numpy as np
        >>> round(float(spearman(np.array([1.0, 2, 90]), np.array([1.0, 3, 2]))), 3)
        0.5
    """
    return cosine(centred_ranks(a), centred_ranks(b))


def dominant_dimension(features: Float[np.ndarray, "*batch hidden"]) -> int:
    """Finds the dimension with the largest mean absolute value."""
    sizes = np.abs(features)
    return int(sizes.reshape(-1, sizes.shape[-1]).mean(axis=0).argmax())


def compare(
    measure: str, a: VectorsLike, b: VectorsLike, dominant: Int[ArrayLike, ""]
) -> Similarities:
    """Applies one of `MEASURES`, by name. Only `pruned_cosine` uses `dominant`."""
    if measure == "pruned_cosine":
        return pruned_cosine(a, b, dominant)
    return {"cosine": cosine, "spearman": spearman}[measure](a, b)


# Values that one pass over a vector compares it with. They should fit in the CPU's registers.
_AT_ONCE = 16
# Beyond this length, n² comparisons cost more than a sort.
_MOST_COUNTED = 8192


@jax.jit
def centred_ranks(x: Float[ArrayLike, "*batch hidden"]) -> Float[Array, "*batch hidden"]:
    """Returns each value's rank less the mean rank. Ties share their mean rank, as in SciPy."""
    rows = jnp.asarray(x, float).reshape(-1, jnp.shape(x)[-1])
    if not rows.size or rows.shape[1] > _MOST_COUNTED:
        ranks = _by_sorting(rows)
    else:
        # XLA's sort on a CPU is slower than SciPy's, but comparisons fill its vector units.
        ranks = jax.lax.platform_dependent(rows, cpu=_by_counting, default=_by_sorting)
    # A NaN compares as a tie with everything, which would pass for a rank.
    has_nan = jnp.isnan(rows).any(axis=1, keepdims=True)
    return jnp.where(has_nan, jnp.nan, ranks).reshape(jnp.shape(x))


def _by_sorting(rows: Float[Array, "rows hidden"]) -> Float[Array, "rows hidden"]:
    return jax.scipy.stats.rankdata(rows, axis=1) - (rows.shape[1] + 1) / 2


def _by_counting(rows: Float[Array, "rows hidden"]) -> Float[Array, "rows hidden"]:
    """Computes centred ranks as (values below - values above) / 2."""
    size, below = rows.shape[1], _count_below(rows)
    # In a row with no ties, which is usual, every other value is above and need not be counted.
    tied = below.sum(axis=1) < size * (size - 1) // 2

    def recount(state: tuple[Array, Array]) -> tuple[Array, Array]:
        above, tied = state
        row = tied.argmax()
        return above.at[row].set(_count_below(-rows[row][None])[0]), tied.at[row].set(False)

    above, _ = jax.lax.while_loop(lambda state: state[1].any(), recount, (size - 1 - below, tied))
    return (below - above).astype(rows.dtype) / 2


def _count_below(rows: Float[Array, "rows hidden"]) -> Int[Array, "rows hidden"]:
    padded = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % _AT_ONCE)), constant_values=jnp.inf)

    def count(group: Array, counts: Array) -> Array:
        others = jax.lax.dynamic_slice_in_dim(padded, group * _AT_ONCE, _AT_ONCE, axis=1)
        for other in jnp.split(others, _AT_ONCE, axis=1):
            counts = jnp.where(other < rows, counts + 1, counts)
        return counts

    groups = padded.shape[1] // _AT_ONCE
    return jax.lax.fori_loop(0, groups, count, jnp.zeros(rows.shape, jnp.int32))
