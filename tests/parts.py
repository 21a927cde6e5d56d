"""Parts of a user's own."""

import dataclasses

import jax
import jax.numpy as jnp

from metaprompter_jax import Attention, InnerUpdate
from metaprompter_jax.methods.similarity import unit


@dataclasses.dataclass(frozen=True)
class Cosine(Attention):
    """Attends to the `top` keys that are nearest to the centred query."""

    power: float = 1.0
    top: int = 2

    def start(self, keys, queries, key):
        sample = queries(1000)
        return sample[: len(keys)] - sample.mean(0)[None], {"mean": sample.mean(0), "scale": 2}

    def weights(self, params, keys, query):
        scores = self.power * params["scale"] * unit(keys) @ unit(query - params["mean"])
        return jax.nn.softmax(scores, where=scores >= jax.lax.top_k(scores, self.top)[0][-1])


@dataclasses.dataclass(frozen=True)
class MetaSgd(InnerUpdate):
    gain: float = 1.0

    def start(self, weights):
        return jax.tree.map(jnp.ones_like, weights)

    def step(self, params, weights, grads, rate):
        return {x: weights[x] - self.gain * rate * params[x] * grads[x] for x in weights}, params
