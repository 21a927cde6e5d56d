"""Compiles a frozen network's forward pass, with the least overhead for a short text."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from metaprompter_jax.models.ops import TUNING
from metaprompter_jax.text.packing import PackedTexts

Pass = Callable[[Any, PackedTexts], Array]

# Up to this many rows, XLA's CPU matrix products are faster in Eigen than in its default, YNNPACK.
_FEW_TOKENS = 24
# The option is experimental, and a release that has dropped it would refuse to compile.
_EIGEN = {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.__version_info__ < (0, 11) else {}

_flattened: weakref.WeakKeyDictionary[Any, tuple[list[Array], Any]] = weakref.WeakKeyDictionary()


def frozen_jit(function: Pass) -> Pass:
    """Like `tuned_jit`. A network is flattened only once, so it must never be changed in place."""

    def forward(structure: Any, weights: list[Array], packed: PackedTexts) -> Array:
        return function(structure.unflatten(weights), packed)

    for_many, for_few = (
        jax.jit(forward, static_argnums=0, compiler_options=options)
        for options in (TUNING, TUNING | _EIGEN)
    )

    @functools.wraps(function)
    def run(network: Any, packed: PackedTexts) -> Array:
        if network not in _flattened:
            _flattened[network] = jax.tree.flatten(network)
        weights, structure = _flattened[network]
        return (for_few if len(packed.ids) <= _FEW_TOKENS else for_many)(structure, weights, packed)

    return run
