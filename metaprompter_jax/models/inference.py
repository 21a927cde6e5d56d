"""Passes a frozen network to compiled code, with the least overhead for a short call."""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

from metaprompter_jax.models.platforms import TunedJit, compiler_options, platform
from metaprompter_jax.text.packing import PackedTexts

Pass = Callable[[Any, PackedTexts], Array]

# Up to this many rows, XLA's CPU matrix products are faster in Eigen than in its default, YNNPACK.
_FEW_TOKENS = 24
# The option is experimental, and a release that has dropped it would refuse to compile.
_EIGEN = {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.__version_info__ < (0, 11) else {}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FlatNetwork:
    """A network's weights in a list. Flattening its modules would take a millisecond a call."""

    weights: list[Array]
    structure: jax.tree_util.PyTreeDef = dataclasses.field(metadata={"static": True})

    @property
    def network(self) -> nnx.Module:
        return self.structure.unflatten(self.weights)


_flattened: weakref.WeakKeyDictionary[nnx.Module, FlatNetwork] = weakref.WeakKeyDictionary()


def flat(network: nnx.Module) -> FlatNetwork:
    """Flattens a network only once, so it must never be changed in place."""
    if network not in _flattened:
        _flattened[network] = FlatNetwork(*jax.tree.flatten(network))
    return _flattened[network]


def frozen_jit(function: Pass) -> Pass:
    """Compiles a pass over a batch, as `TunedJit` does, for a network that never changes."""

    def forward(frozen: FlatNetwork, packed: PackedTexts) -> Array:
        return function(frozen.network, packed)

    for_many, for_few = TunedJit(forward), TunedJit(forward, lambda: compiler_options() | _EIGEN)

    @functools.wraps(function)
    def run(network: nnx.Module, packed: PackedTexts) -> Array:
        is_few = len(packed.ids) <= _FEW_TOKENS and platform() == "cpu"
        return (for_few if is_few else for_many)(flat(network), packed)

    return run
