"""The prompt pool of MetaPrompter (Jiang, Zhang and Kwok, 2023)."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from metaprompter_jax.errors import InputError
from metaprompter_jax.methods.parts import Params, Part

Keys = Float[Array, "prompts hidden"]
Query = Float[Array, " hidden"]

_NO_PARAMS: Params = {}


class Attention(Part, abc.ABC):
    """Weighs a pool's prompts for a text, whose query is its feature at the mask with no prompt.

    A subclass is a frozen dataclass. Its `float` fields are traced, and the others are static.

    Example:
        >>> import dataclasses, jax, numpy as np
        >>> @dataclasses.dataclass(frozen=True)
        ... class Nearest(Attention):
        ...     def weights(self, params, keys, query):
        ...         return jax.nn.softmax(-((keys - query[None]) ** 2).sum(axis=1))
        >>> print(Nearest().weights({}, np.eye(2), np.ones(2)))
        [0.5 0.5]
    """

    def start(
        self, keys: Keys, queries: Callable[[int], Float[Array, "texts hidden"]], key: PRNGKeyArray
    ) -> tuple[Keys, Params]:
        """Returns the first keys, and the attention's own parameters by name.

        The outer loop learns those parameters, and the inner loop leaves them alone. `keys` are
        drawn from N(0, 1), and `queries(n)` encodes a seeded sample of up to n training texts.
        """
        return keys, {}

    @abc.abstractmethod
    def weights(self, params: Params, keys: Keys, query: Query) -> Float[Array, " prompts"]:
        """Returns each prompt's weight. Matrix products here are in true float32."""


@dataclasses.dataclass(frozen=True)
class DotProduct(Attention):
    """The paper's: a = softmax(K q / √d), for keys K and a query q of size d."""

    def weights(self, params: Params, keys: Keys, query: Query) -> Float[Array, " prompts"]:
        return jax.nn.softmax(keys @ query / math.sqrt(query.size))


class PromptPool(NamedTuple):
    """The inner loop adapts `keys` and `values`. The outer loop learns the two `params` too."""

    keys: Keys
    values: Float[Array, "prompts length hidden"]
    attention: Attention = DotProduct()
    attention_params: Params = _NO_PARAMS
    update_params: Params = _NO_PARAMS
    """Those of the `InnerUpdate`."""

    @property
    def adaptable(self) -> Params:
        return {"keys": self.keys, "values": self.values}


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


def attention(pool: PromptPool, query: Query) -> Float[Array, " prompts"]:
    """Weighs the prompts for a text, by the pool's own attention."""
    with jax.default_matmul_precision("highest"):
        rule = jax.lax.stop_gradient(pool.attention)
        weights = rule.weights(pool.attention_params, pool.keys, query)
    if weights.shape != (len(pool.values),):
        raise InputError(f"An attention must give one weight a prompt, not shape {weights.shape}.")
    return weights


def perplexity(pool: PromptPool, queries: Float[Array, "texts hidden"]) -> Float[Array, ""]:
    """Returns the mean of exp(-Σ_i a_i log a_i): how many prompts a text uses, in effect."""
    sizes = jnp.abs(jax.vmap(attention, (None, 0))(pool, queries))
    # An attention's weights need not sum to one.
    shares = sizes / jnp.maximum(sizes.sum(axis=1, keepdims=True), 1e-30)
    return jnp.exp(jax.scipy.special.entr(shares).sum(axis=1)).mean()


def instance_prompt(pool: PromptPool, query: Query) -> Float[Array, "length hidden"]:
    """Returns one text's prompt, Σ_i a_i V_i: the pool's values V, mixed by `attention`."""
    return jnp.einsum("p,plh->lh", attention(pool, query), pool.values, precision="highest")
