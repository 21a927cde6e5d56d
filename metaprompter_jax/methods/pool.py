"""The prompt pool of MetaPrompter (Jiang, Zhang and Kwok, 2023)."""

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
    """Draws keys from N(0, 1), and values from `word_vectors`, with repeats only if too few."""
    keys_key, values_key = jax.random.split(key)
    words, hidden = word_vectors.shape
    return PromptPool(
        keys=jax.random.normal(keys_key, (prompts, hidden), word_vectors.dtype),
        values=jax.random.choice(
            values_key, word_vectors, (prompts, length), replace=words < prompts * length
        ),
    )


def attention(pool: PromptPool, query: Float[Array, " hidden"]) -> Float[Array, " prompts"]:
    """Weighs the prompts for a text: a = softmax(K q / √d), for keys K and a query q of size d."""
    return jax.nn.softmax(jnp.matmul(pool.keys, query, precision="highest") / math.sqrt(query.size))


def instance_prompt(
    pool: PromptPool, query: Float[Array, " hidden"]
) -> Float[Array, "length hidden"]:
    """Returns one text's prompt, Σ_i a_i V_i: the pool's values V, mixed by `attention`."""
    return jnp.einsum("p,plh->lh", attention(pool, query), pool.values, precision="highest")
