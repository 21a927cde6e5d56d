"""MetaPrompter's prompt pool."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


class PromptPool(NamedTuple):
    keys: Float[Array, "prompts hidden"]
    values: Float[Array, "prompts length hidden"]


def init_pool(
    key: PRNGKeyArray, word_vectors: Float[Array, "words hidden"], prompts: int, length: int
) -> PromptPool:
    """Keys are N(0, 1). Values are drawn from `word_vectors`, with repeats only if too few."""
    keys_key, values_key = jax.random.split(key)
    words, hidden = word_vectors.shape
    return PromptPool(
        keys=jax.random.normal(keys_key, (prompts, hidden), word_vectors.dtype),
        values=jax.random.choice(
            values_key, word_vectors, (prompts, length), replace=words < prompts * length
        ),
    )


def attention(pool: PromptPool, query: Float[Array, " hidden"]) -> Float[Array, " prompts"]:
    """softmax(K q / sqrt(d))."""
    return jax.nn.softmax(jnp.matmul(pool.keys, query, precision="highest") / math.sqrt(query.size))


def instance_prompt(
    pool: PromptPool, query: Float[Array, " hidden"]
) -> Float[Array, "length hidden"]:
    """The prompt for one text: the pool's values, mixed by attention to its query q(x)."""
    return jnp.einsum("p,plh->lh", attention(pool, query), pool.values, precision="highest")
