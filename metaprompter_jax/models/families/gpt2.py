"""GPT-2, over the same packed tokens and attention as the encoder. It is never trained."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.layer import Layer, States, embedding, layer_norm
from metaprompter_jax.models.ops import LayerSeeds, from_grid, matmul, to_grid
from metaprompter_jax.models.weights import Family
from metaprompter_jax.text.packing import PackedTexts


class Prefix(NamedTuple):
    """What later tokens need of a text that comes before them all."""

    layers: list[Float[Array, "2 heads prefix size"]]
    """Each layer's keys and values."""
    filled: Bool[Array, " prefix"]


class CausalLayer(Layer):
    """The encoder layer's weights, but each norm comes before its part, and attention is causal."""

    def causal(self, x: States, packed: PackedTexts) -> States:
        bias = jnp.where(jnp.tri(packed.grid.shape[1], dtype=bool), 0.0, -jnp.inf)[None, None]
        return self._feed(x, self.attend(self.attention_norm(x), packed, LayerSeeds(), bias))

    def kept(self, x: States, packed: PackedTexts) -> Float[Array, "2 heads tokens size"]:
        both = self.keys_and_values(self.attention_norm(x), packed)
        return self._heads(both).transpose(1, 2, 0, 3)

    def after(
        self,
        x: States,
        packed: PackedTexts,
        kept: Float[Array, "2 heads prefix size"],
        filled: Bool[Array, " prefix"],
    ) -> States:
        """Runs the layer as if each text followed one prefix, whose keys and values are `kept`.

        The prefix and the text are attended to apart, and mixed by their softmaxes' totals.
        """
        qkv, lowest = self.qkv(self.attention_norm(x)), jnp.finfo(x.dtype).min
        scale = 1 / math.sqrt(kept.shape[-1])
        scores = self._einsum("thd,hkd->htk", scale * self._split(qkv)[0], kept[0])
        scores = jnp.where(filled[None, None], scores, lowest)
        early = self._einsum("htk,hkd->thd", jax.nn.softmax(scores), kept[1])
        early_total = jax.nn.logsumexp(scores, axis=-1).T

        q, k, v = self._split(to_grid(qkv, packed))
        is_past = jnp.tri(packed.grid.shape[1], dtype=bool)[None, None]
        scores = jnp.where(is_past, self._einsum("tqhd,tkhd->thqk", scale * q, k), lowest)
        late = from_grid(self._einsum("thqk,tkhd->tqhd", jax.nn.softmax(scores), v), packed)
        late_total = from_grid(jax.nn.logsumexp(scores, axis=-1).swapaxes(1, 2), packed)
        share = jax.nn.sigmoid(early_total - late_total)[..., None]
        return self._feed(x, (share * early + (1 - share) * self._heads(late)).reshape(x.shape))

    def _feed(self, x: States, attended: States) -> States:
        x += self.output(attended)
        return x + self.down(jax.nn.gelu(self.up(self.output_norm(x)), approximate=True))


# Jitted so that one trace serves every layer.
_apply = jax.jit(CausalLayer.causal)
_apply_after = jax.jit(CausalLayer.after)


class Gpt2(nnx.Module):
    """It has no mask token. A text's last token, which predicts the next word, stands in for it."""

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = embedding(config.vocabulary, config.hidden, rngs)
        self.positions = embedding(config.positions, config.hidden, rngs)
        self.layers = nnx.List([CausalLayer(config, rngs) for _ in range(config.layers)])
        self.final_norm = layer_norm(config, rngs)

    def mask_layers(self, packed: PackedTexts, depth: int) -> Float[Array, "texts depth hidden"]:
        """Returns the top `depth` layers at each text's last token, each through the final norm."""
        x = self.words(packed.ids) + self.positions(packed.positions)
        states = []
        for layer in self.layers:
            x = _apply(layer, x, packed)
            states.append(x[packed.mask_rows])
        return self.final_norm(jnp.stack(states[-depth:], axis=1))

    def prefix(self, packed: PackedTexts) -> Prefix:
        """Reads a batch of one text, for `last_states` to continue."""
        x, layers = self.words(packed.ids) + self.positions(packed.positions), []
        for layer in self.layers:
            layers.append(layer.kept(x, packed))
            x = _apply(layer, x, packed)
        return Prefix(layers, packed.cells < packed.grid.size)

    def last_states(self, packed: PackedTexts, prefix: Prefix) -> Float[Array, "texts hidden"]:
        """Returns the last layer at each text's last token, were the prefix put before the text."""
        x = self.words(packed.ids) + self.positions(packed.positions + prefix.filled.sum())
        for layer, kept in zip(self.layers, prefix.layers, strict=True):
            x = _apply_after(layer, x, packed, kept, prefix.filled)
        return self.final_norm(x[packed.mask_rows])

    def word_logits(
        self, states: Float[Array, "texts hidden"], ids: Int[Any, " words"] | None = None
    ) -> Float[Array, "texts words"]:
        """Returns the next word's logits, for `ids` alone or for the whole vocabulary."""
        vectors = self.words.embedding[...] if ids is None else self.words.embedding[...][ids]
        return matmul(states, vectors.T)


GPT2 = Family(
    title="GPT-2",
    language=Gpt2,
    config=lambda config: EncoderConfig(
        vocabulary=config["vocab_size"],
        hidden=config["n_embd"],
        layers=config["n_layer"],
        heads=config["n_head"],
        intermediate=config["n_inner"] or 4 * config["n_embd"],
        positions=config["n_positions"],
        epsilon=config["layer_norm_epsilon"],
    ),
    required={
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
    },
    renamed={r"^transformer\.": ""},
    tied={"lm_head.weight": "wte.weight"},
    # The causal mask, which older checkpoints store.
    ignored=r"h\.\d+\.attn\.(masked_)?bias",
    modules={"words": "wte", "positions": "wpe", "layers": "h", "final_norm": "ln_f"},
    layer_modules={
        "attention_norm": "ln_1",
        "query": "attn.query",
        "key": "attn.key",
        "value": "attn.value",
        "output": "attn.c_proj",
        "output_norm": "ln_2",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
    },
    fused="c_attn",
    transposed=False,
)
