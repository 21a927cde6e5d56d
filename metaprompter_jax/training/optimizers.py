"""The outer loop's optimiser: AdamW with its schedule in its state, or the user's own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.errors import InputError
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.settings.meta_training import Schedule
from metaprompter_jax.settings.parts import call_with_json, import_named


class AdamWState(NamedTuple):
    """It holds its schedule, so that one compiled step serves all. Checkpoints name its fields."""

    moments: optax.OptState
    rates: PyTree
    weight_decay: Float[Array, ""]
    pace: Float[Array, ""]
    """The share of the cosine that each step covers: 0 for a constant rate."""


def start_adamw(
    trainable: PyTree, schedule: Schedule = Schedule(), rates: PyTree = None
) -> AdamWState:
    """Returns AdamW's first state. `rates` has one rate, or one for each part of `trainable`."""
    rates = schedule.outer_rate if rates is None else rates
    numbers = (rates, schedule.weight_decay, schedule.decay / schedule.steps)
    # Made on the host, since each shape of zeros would be a program to compile.
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), trainable)
    moments = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
    return AdamWState(moments, *jax.tree.map(lambda x: np.array(x, np.float32), numbers))


def _update(grads: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, AdamWState]:
    """Computes AdamW's update at step t, scaled by rate (1 + cos(π pace t)) / 2."""
    share = (1 + jnp.cos(jnp.pi * state.pace * state.moments.count)) / 2
    adamw = optax.adamw(share, weight_decay=state.weight_decay)
    updates, (moments, *_) = adamw.update(grads, (state.moments, *adamw.init(params)[1:]), params)
    rates = jax.tree.broadcast(state.rates, params)
    return jax.tree.map(jnp.multiply, rates, updates), state._replace(moments=moments)


ADAMW = optax.GradientTransformation(start_adamw, _update)


def build_optimizer(schedule: Schedule) -> optax.GradientTransformation:
    """Returns the optimiser that the schedule holds or names. A name may be a factory's."""
    optimizer: Any = schedule.optimizer
    if isinstance(optimizer, str):
        optimizer = import_named("optimizer", optimizer, {"adamw": ADAMW})
    if callable(optimizer):
        optimizer = call_with_json("optimizer", optimizer, schedule.optimizer_settings)
    elif schedule.optimizer_settings:
        raise InputError("optimizer_settings needs a function as optimizer, such as optax:sgd.")
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer must be an Optax optimiser, not {optimizer!r:.80}.")
    return optimizer


def start_optimizer(
    preset: Preset, schedule: Schedule, trainable: PyTree
) -> tuple[optax.GradientTransformation, optax.OptState]:
    """Returns the schedule's optimiser and its first state."""
    if (optimizer := build_optimizer(schedule)) is ADAMW:
        return ADAMW, start_adamw(trainable, schedule, preset.rates(schedule))
    is_constant = jax.tree.map(lambda rate: rate == 0, preset.rates(Schedule()))
    if any(jax.tree.leaves(is_constant)):
        optimizer = optax.chain(optimizer, optax.freeze(is_constant))
    return optimizer, optimizer.init(trainable)


def fingerprint(optimizer: optax.GradientTransformation, trainable: PyTree, steps: int) -> str:
    """Tells optimisers apart by their updates on made-up gradients, over a run of that length.

    An optimiser is a pair of closures, with no settings to read. Three digits are kept, so that
    another platform or version of Optax gives the same.
    """

    def wave(phase: Any) -> PyTree:
        def like(leaf: Array) -> Array:
            shape = np.minimum(np.shape(leaf), 2).astype(int)
            return jnp.sin(phase + jnp.arange(1.0, shape.prod() + 1)).reshape(shape)

        return jax.tree.map(like, trainable)

    def step(state: optax.OptState, index: Array) -> tuple[optax.OptState, Array]:
        # Of several sizes, so that clipping shows.
        grads = optax.tree.scale(10.0 ** (index % 5 - 3), wave(index % 7))
        updates, state = optimizer.update(grads, state, wave(0))
        moves = [optax.tree.vdot(updates, along) for along in (updates, grads, wave(0))]
        return state, jnp.stack(moves)

    def run() -> tuple[optax.OptState, Array]:
        return jax.lax.scan(step, optimizer.init(wave(0)), jnp.arange(max(steps, 10.0)))

    try:
        with jax.default_matmul_precision("highest"):
            state, moves = jax.jit(run)()
    except TypeError as error:
        raise InputError(f"optimizer must step on gradients and weights alone: {error}") from error
    totals = np.abs(np.asarray(moves, np.float64)).sum(axis=0)
    return " ".join([str(len(jax.tree.leaves(state))), *(f"{total:.3g}" for total in totals)])
