"""Dropout whose mask is a keyed hash of each element's index.

Unlike `jax.random.bernoulli`, the hash fuses into the neighbouring operation and is never stored.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from metaprompter_jax.models.ops import recomputed

Seed = UInt32[Array, "3"] | None
"""None turns dropout off."""


class LayerSeeds(NamedTuple):
    weights: Seed = None
    attended: Seed = None
    output: Seed = None


def draw_seeds(key: PRNGKeyArray | None, layers: int) -> tuple[Seed, list[LayerSeeds]]:
    """Seeds for the embeddings and for each layer.

    They are drawn together: on a CPU every use of a random key is a loop that is slow to compile.
    """
    if key is None:
        return None, [LayerSeeds()] * layers

    def seed(key: PRNGKeyArray) -> Array:
        return jax.random.bits(key, (3,), jnp.uint32)

    def layer_seeds(key: PRNGKeyArray) -> Array:
        attention, dense = jax.random.split(key)
        return jax.vmap(seed)(jnp.stack([attention, *jax.random.split(dense)]))

    lower, last = jax.random.split(key)
    keys = jnp.concatenate([jax.random.split(lower, layers), last[None]])
    return seed(keys[0]), [LayerSeeds(*seeds) for seeds in jax.vmap(layer_seeds)(keys[1:])]


def dropout(x: Float[Array, "..."], rate: float, seed: Seed) -> Float[Array, "..."]:
    """Zeroes a share `rate` of the elements, and scales the rest to keep the mean."""
    if seed is None or rate == 0:
        return x

    @recomputed
    def drop(x: Array, seed: Array) -> Array:
        bits = jax.lax.iota(jnp.uint32, x.size).reshape(x.shape)
        for word, odd in zip(seed, (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35), strict=True):
            bits = (bits ^ (bits >> 16) ^ word) * jnp.uint32(odd)
        return jnp.where(bits >= jnp.uint32(rate * 2**32), x / (1 - rate), 0)

    return drop(x, seed)
