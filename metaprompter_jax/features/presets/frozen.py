"""No prompt and no adaptation: a text's feature is computed once, and is its whole batch."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.features.cache import DiskStore, FeatureCache
from metaprompter_jax.features.forward import TaskIndices
from metaprompter_jax.features.presets.paper import query_entries
from metaprompter_jax.locations import cache_folder
from metaprompter_jax.methods.maml import Key
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.settings import Caching, Recipe
from metaprompter_jax.text.tokenizer import Tokens


def given_features(
    trainable: None, encoder: Encoder, batch: Float[Array, "texts hidden"], key: Key
) -> Float[Array, "texts hidden"]:
    return batch


class NoPrompting:
    """The `frozen` preset's way from tokens to features."""

    @staticmethod
    def feature_function(second_order: bool) -> Callable[..., Array]:
        return given_features

    def __init__(
        self, backbone: Backbone, recipe: Recipe, caching: Caching, second_order: bool = False
    ) -> None:
        self._cache = FeatureCache(
            functools.partial(query_entries, backbone.encoder),
            f"h {backbone.fingerprint}",
            caching.cache_memory_gb * 1e9,
            DiskStore(cache_folder("features"), caching.cache_disk_gb * 1e9),
        )

    def expect(self, texts: Iterable[Tokens]) -> None:
        self._cache.fill(texts, token_bytes=0)

    def batches(
        self, *sides: Sequence[Sequence[Tokens]], rows: TaskIndices
    ) -> list[Float[np.ndarray, "tasks texts hidden"]]:
        return [np.stack([self.encode(None, groups[row]) for row in rows]) for groups in sides]

    def most_texts(self, texts: Sequence[Tokens]) -> int:
        return len(texts)

    def encode(self, pool: None, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts hidden"]:
        return np.array([entry["query"] for entry in self._cache(texts)])
