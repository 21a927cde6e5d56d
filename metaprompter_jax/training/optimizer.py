"""AdamW with its schedule in its state, so that one compiled step serves every schedule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.baselines.metaprompting import WholeModel
from metaprompter_jax.settings import Schedule

_ADAM = optax.scale_by_adam()


class AdamWState(NamedTuple):
    moments: Any
    rates: PyTree
    """One rate, or one for each part of the parameters."""
    weight_decay: Float[Array, ""]
    pace: Float[Array, ""]
    """The share of the cosine that each step covers: 0 for a constant rate."""


def start(trainable: PyTree, schedule: Schedule = Schedule()) -> AdamWState:
    rates: Any = schedule.outer_rate
    if isinstance(trainable, WholeModel):
        rates = WholeModel._make([schedule.outer_rate, schedule.model_rate])
    numbers = (rates, schedule.weight_decay, schedule.decay / schedule.steps)
    return AdamWState(_ADAM.init(trainable), *jax.tree.map(jnp.float32, numbers))


def _update(grads: PyTree, state: AdamWState, params: PyTree = None) -> tuple[PyTree, AdamWState]:
    share = (1 + jnp.cos(jnp.pi * state.pace * state.moments.count)) / 2
    directions, moments = _ADAM.update(grads, state.moments)

    def step(rate: Array, direction: Array, value: Array) -> Array:
        return -share * rate * (direction + state.weight_decay * value)

    updates = jax.tree.map(step, jax.tree.broadcast(state.rates, params), directions, params)
    return updates, state._replace(moments=moments)


ADAMW = optax.GradientTransformation(start, _update)
