"""A network's fine-tuned weights, by name, so that they can be stored apart from the rest."""

import dataclasses
import functools
from typing import Any

import jax

from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.storage import Arrays


def layer_weights(network: Any) -> Arrays:
    named = ((jax.tree_util.keystr(path), x) for path, x in jax.tree.leaves_with_path(network))
    return {name: weight for name, weight in named if ".layers" in name}


def with_weights(network: Any, weights: Arrays) -> Any:
    return jax.tree.map_with_path(lambda at, x: weights.get(jax.tree_util.keystr(at), x), network)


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
