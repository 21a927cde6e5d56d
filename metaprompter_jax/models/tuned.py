"""A network's fine-tuned weights, by name, so that they can be stored apart from the rest."""

from typing import Any

import jax

from metaprompter_jax.storage import Arrays


def layer_weights(network: Any) -> Arrays:
    named = ((jax.tree_util.keystr(path), x) for path, x in jax.tree.leaves_with_path(network))
    return {name: weight for name, weight in named if ".layers" in name}


def with_weights(network: Any, weights: Arrays) -> Any:
    return jax.tree.map_with_path(lambda at, x: weights.get(jax.tree_util.keystr(at), x), network)
