"""ModernBERT: pre-norm layers with rotary positions, a gated MLP, and mostly local attention."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from metaprompter_jax.errors import InputError
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Encoder, Transformer
from metaprompter_jax.models.layer import (
    QKV,
    Bias,
    Dense,
    Layer,
    Projections,
    States,
    embedding,
    layer_norm,
)
from metaprompter_jax.models.ops import LayerSeeds, at_least_float32, dropout, gelu, recomputed
from metaprompter_jax.models.weights import Family
from metaprompter_jax.text.packing import PackedTexts


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernConfig(EncoderConfig):
    biased: ClassVar[bool] = False

    windows: tuple[int, ...]
    """How far to each side every layer attends."""
    thetas: tuple[float, ...]
    """The base of every layer's rotary frequencies."""
    mlp_dropout: float


def modern_config(config: Mapping[str, Any]) -> ModernConfig:
    kinds, positions = config["layer_types"], config["max_position_embeddings"]
    ropes = [config["rope_parameters"][kind] for kind in kinds]
    if scaled := {rope["rope_type"] for rope in ropes} - {"default"}:
        raise InputError(f"ModernBERT with rope_type={scaled.pop()!r} is not supported.")
    local = config["local_attention"] // 2
    return ModernConfig(
        vocabulary=config["vocab_size"],
        hidden=config["hidden_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        intermediate=config["intermediate_size"],
        positions=positions,
        token_types=0,
        epsilon=config["norm_eps"],
        hidden_dropout=config["embedding_dropout"],
        attention_dropout=config["attention_dropout"],
        mlp_dropout=config["mlp_dropout"],
        windows=tuple(local if kind == "sliding_attention" else positions for kind in kinds),
        thetas=tuple(float(rope["rope_theta"]) for rope in ropes),
    )


class ModernLayer(Layer):
    config: ModernConfig

    def __init__(self, config: ModernConfig, index: int, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.window, self.theta = config.windows[index], config.thetas[index]
        self.up = Dense(config.hidden, 2 * config.intermediate, use_bias=False, rngs=rngs)
        # The first layer's input has just been through the embeddings' norm.
        self.is_first = index == 0
        if self.is_first:
            del self.attention_norm

    def attend(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None
    ) -> States:
        columns = jnp.arange(packed.grid.shape[1])
        if len(columns) > self.window + 1:
            near = jnp.abs(columns[:, None] - columns[None]) <= self.window
            # Finite, since fused attention may meet a whole block of keys that are too far.
            local = jnp.where(near, 0.0, -1e9)[None, None]
            bias = local if bias is None else bias + local
        return super().attend(self._normed(x), packed, seeds, bias)

    def at_mask(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None = None
    ) -> Float[Array, "texts hidden"]:
        """Returns the output at each mask. Each key has its own angle, so all must be formed."""
        rows = packed.mask_rows
        return self._finish(x[rows], self.attend(x, packed, seeds, bias)[rows], seeds)

    def keys_and_values(self, x: States, packed: PackedTexts) -> Float[Array, "tokens 2 hidden"]:
        """Returns keys turned by their offset from the mask, so that it and a prompt never turn."""
        texts = packed.cells // packed.grid.shape[1]
        offsets = packed.positions - jnp.take(packed.mask_columns, texts, mode="clip")
        return self._place(self.qkv(self._normed(x)), offsets).reshape(len(x), len(QKV), -1)[:, 1:]

    def _attend_beside(
        self,
        x: Float[Array, "rows hidden"],
        kept: Float[Array, "width 2 hidden"],
        visible: Bool[Array, " width"],
        seeds: LayerSeeds,
        outputs: int,
    ) -> Float[Array, "outputs hidden"]:
        # The mask is the first hidden token, since padding follows the text.
        near = jnp.abs(jnp.arange(len(visible)) - jnp.argmin(visible)) <= self.window
        return super()._attend_beside(self._normed(x), kept, visible & near, seeds, outputs)

    def _place(self, qkv: Projections, positions: Int[Any, " tokens"]) -> Projections:
        """Turns dimensions i and i + size / 2 of each head by `position * theta^(-2i / size)`."""
        qk, v = jnp.split(qkv, [2 * self.config.hidden], axis=1)
        heads = at_least_float32(qk).reshape(len(qk), 2 * self.config.heads, -1)
        first, second = jnp.split(heads, 2, axis=-1)
        rates = jnp.asarray(self.theta ** -(np.arange(first.shape[-1]) / first.shape[-1]))
        angles = positions[:, None, None] * rates.astype(heads.dtype)[None, None]
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
        return jnp.concatenate([turned.reshape(qk.shape).astype(v.dtype), v], axis=1)

    def _normed(self, x: States) -> States:
        return x if self.is_first else recomputed(self.attention_norm)(x)

    def _finish(self, x: States, attended: States, seeds: LayerSeeds) -> States:
        x += dropout(self.output(attended), self.config.attention_dropout, seeds.attended)
        up, gate = jnp.split(self.up(recomputed(self.output_norm)(x)), 2, axis=-1)
        return x + self.down(dropout(gelu(up) * gate, self.config.mlp_dropout, seeds.output))


class ModernTransformer(Transformer):
    def __init__(self, config: ModernConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = embedding(config.vocabulary, config.hidden, rngs)
        self.embedding_norm = layer_norm(config, rngs)
        self.layers = nnx.List([ModernLayer(config, i, rngs) for i in range(config.layers)])
        self.final_norm = layer_norm(config, rngs)

    def _add_positions(self, x: States, packed: PackedTexts) -> States:
        return x

    def _output(self, x: Float[Array, "*rows hidden"]) -> Float[Array, "*rows hidden"]:
        return self.final_norm(x)


class ModernEncoder(Encoder, ModernTransformer):
    def norm_below(self, depth: int) -> nnx.LayerNorm:
        """Returns the embeddings' norm, since no norm lies between the layers."""
        return self.embedding_norm


MODERNBERT = Family(
    title="ModernBERT",
    language=ModernEncoder,
    sentence=ModernTransformer,
    config=modern_config,
    required={
        "hidden_activation": "gelu",
        "attention_bias": False,
        "mlp_bias": False,
        "norm_bias": False,
    },
    required_of_head={
        "classifier_activation": "gelu",
        "classifier_bias": False,
        "decoder_bias": True,
    },
    renamed={r"^model\.": ""},
    tied={"decoder.weight": "embeddings.tok_embeddings.weight"},
    ignored="",
    modules={
        "words": "embeddings.tok_embeddings",
        "embedding_norm": "embeddings.norm",
        "layers": "layers",
        "final_norm": "final_norm",
        "head_dense": "head.dense",
        "head_norm": "head.norm",
        "head_bias": "decoder",
    },
    layer_modules={
        "attention_norm": "attn_norm",
        "query": "attn.query",
        "key": "attn.key",
        "value": "attn.value",
        "output": "attn.Wo",
        "output_norm": "mlp_norm",
        "up": "mlp.Wi",
        "down": "mlp.Wo",
    },
    head=r"(head|decoder)\.",
    fused="Wqkv",
)
