"""The frozen model's last layer at every token, which DS, HATT and MLADA read as word vectors."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.baselines.unprompted import Unprompted
from metaprompter_jax.features.cache import Entry, Extractor
from metaprompter_jax.features.devices import over_local_devices
from metaprompter_jax.features.forward import TaskIndices, packed_batches
from metaprompter_jax.features.presets.base import Side
from metaprompter_jax.features.presets.paper import stack
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import to_grid
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.storage.folders import Arrays
from metaprompter_jax.text.packing import PackedTexts, pack

_last_layer = TunedJit(lambda encoder, packed: encoder(packed).astype(jnp.float16))


class TokenBatch(NamedTuple):
    """Texts end to end, so that dense layers do next to no work on padding."""

    halves: Float[Any, "tokens hidden"]
    """The vectors in half precision, as they are cached."""
    packed: PackedTexts

    @property
    def vectors(self) -> Float[Array, "tokens hidden"]:
        return jnp.asarray(self.halves, jnp.float32)

    def pooled(self, shares: Float[Array, "texts width"]) -> Float[Array, "texts hidden"]:
        """Returns each text's weighted sum of its vectors."""
        return jnp.einsum("tw,twh->th", shares, to_grid(self.vectors, self.packed))


class OnTokenVectors(Unprompted):
    """By default it trains a dictionary of named weights."""

    def cached(self, backbone: Backbone) -> Extractor:
        identity = f"token-vectors-1 {backbone.fingerprint}"
        return Extractor(identity, functools.partial(_entries, self.encoder))

    def expect(self, texts: Iterable[Tokens]) -> None:
        self.cache.fill(self.extractor, texts, self.encoder.config.hidden * np.float16().nbytes)

    def batch(self, groups: Side, rows: TaskIndices, size: TextSize) -> TokenBatch:
        shape = size.shape(len(groups[0]))
        halves = np.zeros((len(rows), shape.tokens, self.encoder.config.hidden), np.float16)
        for task_halves, row in zip(halves, rows, strict=True):
            vectors = [
                entry["vectors"] for entry in self.cache.entries(self.extractor, groups[row])
            ]
            np.concatenate(vectors, out=task_halves[: sum(map(len, vectors))])
        return TokenBatch(halves, stack([pack(groups[row], shape) for row in rows]))

    @staticmethod
    def stored(trainable: PyTree) -> Arrays:
        return trainable

    @staticmethod
    def restore(arrays: Arrays, recipe: Recipe) -> PyTree:
        return {name: jnp.asarray(array) for name, array in arrays.items()}


def _entries(encoder: Encoder, texts: Sequence[Tokens]) -> Iterator[tuple[int, Entry]]:
    results = over_local_devices(
        lambda copy, _, packed: _last_layer(copy, packed), encoder, packed_batches(texts)
    )
    for rows, states in results:
        ends = np.cumsum([len(texts[row].ids) for row in rows])
        for row, vectors in zip(rows, np.split(states, ends)[:-1], strict=True):
            yield row, {"vectors": vectors}
