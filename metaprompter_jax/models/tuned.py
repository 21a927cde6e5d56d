"""A network's fine-tuned weights, by name, so that they can be stored apart from the rest."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.tree_util import keystr

from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.layer import QKV, ModuleT
from metaprompter_jax.storage.folders import Arrays

NamedWeights = dict[str, Any]
Namer = Callable[[tuple], str]
"""Names a weight by its path in the network."""


def named_weights(network: nnx.Module, name_of: Namer = keystr) -> NamedWeights:
    """Returns every weight by name, with each layer's query, key and value apart."""
    named: NamedWeights = {}
    for path, weight in jax.tree.leaves_with_path(network):
        names = _stored_names(name_of(path))
        parts = [weight] if len(names) == 1 else jnp.split(weight, len(names), axis=-1)
        named |= dict(zip(names, parts, strict=True))
    return named


def layer_weights(network: nnx.Module) -> Arrays:
    return {name: weight for name, weight in named_weights(network).items() if ".layers" in name}


def with_weights(network: ModuleT, weights: NamedWeights, name_of: Namer = keystr) -> ModuleT:
    """Copies a network with some of its `named_weights` replaced."""

    def replaced(path: tuple, weight: jax.Array) -> Any:
        names = _stored_names(name_of(path))
        if names[0] not in weights:
            return weight
        parts = [weights[name] for name in names]
        return parts[0] if len(parts) == 1 else jnp.concatenate(parts, axis=-1)

    return jax.tree.map_with_path(replaced, network)


def _stored_names(name: str) -> list[str]:
    return [name.replace("qkv", part) for part in QKV] if "qkv" in name else [name]


@dataclasses.dataclass(frozen=True, eq=False)
class TunedModel:
    """A masked model, with `layers` in place of its own. With none, it is the frozen model."""

    backbone: Backbone
    layers: Arrays

    @functools.cached_property
    def encoder(self) -> Encoder:
        frozen = self.backbone.encoder
        return with_weights(frozen, jax.device_put(self.layers)) if self.layers else frozen

    def __reduce__(self) -> tuple[Any, ...]:
        return TunedModel, (self.backbone, self.layers)
