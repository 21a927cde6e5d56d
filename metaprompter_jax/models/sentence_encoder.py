"""A transformer of the BERT, RoBERTa or MPNet family, pooled into one vector a text."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.transformer import Transformer
from metaprompter_jax.text.packing import PackedTexts

POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens")
_BUCKETS = 32


class SentenceEncoder(Transformer):
    def __init__(
        self, config: EncoderConfig, pooling: tuple[str, ...], relative: bool, rngs: nnx.Rngs
    ) -> None:
        """`relative` adds MPNet's attention bias, which depends on the distance between tokens."""
        super().__init__(config, rngs)
        self.pooling = pooling
        self.distances = nnx.Embed(_BUCKETS, config.heads, rngs=rngs) if relative else None

    def embed(self, packed: PackedTexts) -> Float[Array, "texts size"]:
        """The results of the poolings, side by side."""
        bias = None
        if self.distances is not None:
            buckets = jnp.asarray(distance_buckets(packed.grid.shape[1]))
            bias = self.distances(buckets).transpose(2, 0, 1)[None]
        states = jnp.take(self(packed, bias=bias), packed.grid, axis=0, mode="fill", fill_value=0)
        filled = packed.filled[..., None]
        counts = jnp.maximum(filled.sum(axis=1), 1)
        pooled = {
            "cls": states[:, 0],
            "max": jnp.where(filled, states, -jnp.inf).max(axis=1),
            "mean": states.sum(axis=1) / counts,
            "mean_sqrt_len_tokens": states.sum(axis=1) / jnp.sqrt(counts),
        }
        return jnp.concatenate([pooled[name] for name in self.pooling], axis=1)


def distance_buckets(width: int) -> Int[np.ndarray, "width width"]:
    """A bucket for each distance below 8, then two for each doubling; 16 more for later keys."""
    ahead = np.arange(width)[None] - np.arange(width)[:, None]
    far = 2 + np.floor(np.log2(np.maximum(ahead**2, 1))).astype(int)
    return np.where(np.abs(ahead) < 8, np.abs(ahead), np.minimum(far, 15)) + 16 * (ahead > 0)
