"""DeBERTa-v3 as an entailment model: BERT's layers, whose attention alone knows of positions."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.cross_encoder import CrossEncoder
from metaprompter_jax.models.families.bert import BERT, bert_config
from metaprompter_jax.models.layer import Layer, States, embedding, layer_norm
from metaprompter_jax.models.ops import LayerSeeds, from_grid, gelu, to_grid
from metaprompter_jax.text.packing import PackedTexts

_BUCKETS = 256  # To each side of a token.

Distances = Float[Array, "distances hidden"]
"""The embeddings of a key that is from `width` tokens after its query to `width` before."""


def relative_buckets(
    behind: Int[np.ndarray, " distances"], positions: int
) -> Int[np.ndarray, " distances"]:
    """Buckets how far a key is before its query: one each up to 128, then on a log scale."""
    near, far = _BUCKETS // 2, np.maximum(np.abs(behind), _BUCKETS // 2)
    logs = near + np.ceil(np.log(far / near) / np.log((positions - 1) / near) * (near - 1))
    buckets = np.where(far == near, behind, np.sign(behind) * logs).astype(int)
    return np.clip(_BUCKETS + buckets, 0, 2 * _BUCKETS - 1)


class DebertaLayer(Layer):
    def disentangled(self, x: States, packed: PackedTexts, distances: Distances) -> States:
        """Applies the layer, with the attention of He et al. (2021). Its scores are

        (q_i·k_j + q_i·K(r) + Q(r)·k_j) / √(3d),   where r embeds the distance i - j.
        """
        q, k, v = (part.swapaxes(1, 2) for part in self._split(to_grid(self.qkv(x), packed)))
        by_queries, by_keys, _ = self._split(self.qkv(distances))
        scores = self._scores("thqd,thkd->thqk", q, k)
        scores += _skewed(self._scores("thqd,rhd->thqr", q, by_keys[:0:-1]))
        scores += _skewed(self._scores("thkd,rhd->thkr", k, by_queries[:-1])).swapaxes(2, 3)
        weights = self._weights(scores / math.sqrt(3), packed.filled[:, None, None, :], None)
        mixed = self._einsum("thqk,thkd->thqd", weights, v).swapaxes(1, 2)
        return self._finish(x, from_grid(mixed, packed), LayerSeeds())


def _skewed(x: Float[Array, "texts heads width twice"]) -> Float[Array, "texts heads width width"]:
    """Returns x[i, width + j - i] at [i, j], by reshaping, which is quicker than a gather."""
    *leading, width, _ = x.shape
    return x.reshape(*leading, -1)[..., width:].reshape(*leading, width, -1)[..., :width]


# Jitted so that one trace serves every layer.
_apply = jax.jit(DebertaLayer.disentangled)


class Deberta(CrossEncoder):
    separators = 1

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = embedding(config.vocabulary, config.hidden, rngs)
        self.embedding_norm = layer_norm(config, rngs)
        self.distances = embedding(2 * _BUCKETS, config.hidden, rngs)
        self.distance_norm = layer_norm(config, rngs)
        self.layers = nnx.List([DebertaLayer(config, rngs) for _ in range(config.layers)])
        self._add_head(rngs)

    def _pooled(self, packed: PackedTexts) -> Float[Array, "texts hidden"]:
        width = packed.grid.shape[1]
        buckets = relative_buckets(np.arange(-width, width + 1), self.config.positions)
        distances = self.distance_norm(self.distances(jnp.asarray(buckets)))
        x = self.embedding_norm(self.words(packed.ids))
        for layer in self.layers:
            x = _apply(layer, x, packed, distances)
        return gelu(self.pooler(x[packed.mask_rows]))


DEBERTA = dataclasses.replace(
    BERT,
    title="DeBERTa-v3",
    language=None,
    sentence=None,
    entailment=Deberta,
    config=bert_config,
    required={
        "hidden_act": "gelu",
        "pooler_hidden_act": "gelu",
        "relative_attention": True,
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": _BUCKETS,
        "max_relative_positions": -1,
        "type_vocab_size": 0,
    },
    renamed={r"^deberta\.": "", r"\.(query|key|value)_proj\.": r".\1."},
    ignored=r"embeddings\.position_(ids|embeddings\.weight)",
    modules={
        **BERT.modules,
        "distances": "encoder.rel_embeddings",
        "distance_norm": "encoder.LayerNorm",
        "pooler": "pooler.dense",
        "verdicts": "classifier",
    },
)
