"""Array operations and dropout, each written for speed in the encoder's backward pass."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped, UInt32

from metaprompter_jax.text.packing import PackedTexts

Seed = UInt32[Array, "3"] | None
"""None turns dropout off."""

# Rows that `in_blocks` passes at once, so that one compiled shape serves any number.
_BLOCK = 32
# Odd numbers that spread each axis's indices over 32 bits.
_STRIDES = (0x00000001, 0x27D4EB2F, 0x165667B1, 0xD3A2646D)

# Recomputing a cheap operation costs less than writing its intermediate values to memory.
recomputed = jax.checkpoint


def at_least_float32(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def matmul_precision(kernel: Array) -> jax.lax.Precision | None:
    """Asks for true float32 products. By default a TPU rounds to bfloat16, and a GPU to TF32."""
    return None if kernel.dtype == jnp.bfloat16 else jax.lax.Precision.HIGHEST


def matmul(x: Array, kernel: Array) -> Array:
    return jnp.matmul(x, kernel, precision=matmul_precision(kernel))


@recomputed
def gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Computes x (1 + erf(x / √2)) / 2. On a CPU, erf is faster than `jax.nn.gelu`'s erfc."""
    exact = at_least_float32(x)
    return (0.5 * exact * (1 + jax.lax.erf(exact / math.sqrt(2)))).astype(x.dtype)


def lstm_cell(
    gates: Float[Array, "*rows gates"], cell: Float[Array, "*rows units"]
) -> tuple[Float[Array, "*rows units"], Float[Array, "*rows units"]]:
    """Returns the output and next cell, from the input, forget, cell and output gates' logits."""
    write, forget, content, show = jnp.split(gates, 4, axis=-1)
    cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(write) * jnp.tanh(content)
    return jax.nn.sigmoid(show) * jnp.tanh(cell), cell


@jax.custom_vjp
def move_rows(
    x: Float[Array, "old hidden"], source: Int[Array, " new"], target: Int[Array, " old"]
) -> Float[Array, "new hidden"]:
    """Returns `x[source]`, with zeros where `source` is out of range. `target` is its inverse.

    No row is taken twice, so the gradient is another gather instead of a slow scatter-add.
    """
    return jnp.take(x, source, axis=0, mode="fill", fill_value=0)


move_rows.defvjp(
    lambda x, source, target: (move_rows(x, source, target), (source, target)),
    lambda maps, grad: (move_rows(grad, maps[1], maps[0]), None, None),
)


def to_grid(
    x: Float[Array, "tokens size"], packed: PackedTexts
) -> Float[Array, "texts width size"]:
    """Lays packed tokens out with a row for each text, and zeros after its end."""
    return move_rows(x, packed.grid.ravel(), packed.cells).reshape(*packed.grid.shape, -1)


def from_grid(
    grid: Float[Array, "texts width ..."], packed: PackedTexts
) -> Float[Array, "tokens size"]:
    """Packs a grid's tokens end to end again, with their trailing axes flattened."""
    return move_rows(grid.reshape(packed.grid.size, -1), packed.cells, packed.grid.ravel())


def in_blocks(
    function: Callable[[np.ndarray], Array], rows: Shaped[np.ndarray, "rows ..."]
) -> Shaped[np.ndarray, "rows ..."]:
    """Computes `function(rows)` in blocks of one shape. It must treat each row separately."""
    results = []
    # Once even with no rows, to learn the result's shape.
    for start in range(0, max(1, len(rows)), _BLOCK):
        block = rows[start : start + _BLOCK]
        padded = np.resize(block, (_BLOCK, *rows.shape[1:]))
        results.append(np.asarray(function(padded))[: len(block)])
    return np.concatenate(results)


class LayerSeeds(NamedTuple):
    weights: Seed = None
    attended: Seed = None
    output: Seed = None


def draw_seeds(key: PRNGKeyArray | None, layers: int) -> tuple[Seed, list[LayerSeeds]]:
    """Draws seeds for the embeddings and for each layer.

    They are drawn together: on a CPU every use of a random key is a loop that is slow to compile.
    """
    if key is None:
        return None, [LayerSeeds()] * layers

    seeds = jax.random.bits(key, (layers + 1, len(LayerSeeds._fields), 3), jnp.uint32)
    return seeds[0, 0], [LayerSeeds(*layer) for layer in seeds[1:]]


def dropout(x: Float[Array, "..."], rate: float, seed: Seed) -> Float[Array, "..."]:
    """Zeroes a share `rate` of the elements, and scales the rest to keep the mean.

    The mask is a keyed hash of each element's index. Unlike `jax.random.bernoulli`, the hash fuses
    into the neighbouring operation and is never stored, and padding an axis does not change it.
    """
    if seed is None or rate == 0:
        return x

    @recomputed
    def drop(x: Array, seed: Array) -> Array:
        bits = jnp.zeros(x.shape, jnp.uint32)
        for axis, stride in zip(reversed(range(x.ndim)), _STRIDES, strict=False):
            bits += jax.lax.broadcasted_iota(jnp.uint32, x.shape, axis) * jnp.uint32(stride)
        for word, odd in zip(seed, (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35), strict=True):
            bits = (bits ^ (bits >> 16) ^ word) * jnp.uint32(odd)
        return jnp.where(bits >= jnp.uint32(rate * 2**32), x / (1 - rate), 0)

    return drop(x, seed)
