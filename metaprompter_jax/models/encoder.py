"""The encoder of BERT, RoBERTa and XLM-RoBERTa, with its masked-word head."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.dropout import LayerSeeds, draw_seeds, dropout
from metaprompter_jax.models.layer import Bias, Layer, layer_norm
from metaprompter_jax.models.ops import gelu
from metaprompter_jax.text.packing import PackedTexts

Prompts = Float[Array, "texts length hidden"]

# Jitted so that one trace serves every layer.
_apply = jax.jit(Layer.__call__)


class Encoder(nnx.Module):
    """A pytree: pass it to a jitted function as an argument, so its weights are never constants.

    Dropout is on wherever a random key is given.
    """

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = nnx.Embed(config.vocabulary, config.hidden, rngs=rngs)
        self.positions = nnx.Embed(config.positions, config.hidden, rngs=rngs)
        self.token_types = nnx.Embed(config.token_types, config.hidden, rngs=rngs)
        self.embedding_norm = layer_norm(config, rngs)
        # Not stacked and scanned: on a CPU, a scan copies every layer's weights and activations.
        self.layers = nnx.List([Layer(config, rngs) for _ in range(config.layers)])
        self.head_dense = nnx.Linear(config.hidden, config.hidden, rngs=rngs)
        self.head_norm = layer_norm(config, rngs)
        self.head_bias = nnx.Param(jnp.zeros(config.vocabulary))

    def __call__(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> Float[Array, "tokens hidden"]:
        """The last layer's state for every token."""
        x, seeds = self._lower(packed, prompts, key, bias)
        return _apply(self.layers[-1], x, packed, seeds, bias)

    def mask_states(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> Float[Array, "texts hidden"]:
        """The feature h: the last layer at each text's mask, before the head."""
        x, seeds = self._lower(packed, prompts, key, bias)
        return self.layers[-1].at_mask(x, packed, seeds, bias)

    def word_logits(
        self, states: Float[Array, "texts hidden"], ids: Int[Array, " *words"] | None = None
    ) -> Float[Array, "texts *words"]:
        """The head's logits for `ids` alone, or for the whole vocabulary."""
        vectors, bias = self.words.embedding[...], self.head_bias[...]
        if ids is not None:
            vectors, bias = vectors[ids], bias[ids]
        transformed = self.head_norm(gelu(self.head_dense(states)))
        return jnp.tensordot(transformed, vectors, axes=(-1, -1)) + bias[None]

    def _lower(
        self,
        packed: PackedTexts,
        prompts: Prompts | None,
        key: PRNGKeyArray | None,
        bias: Bias | None,
    ) -> tuple[Float[Array, "tokens hidden"], LayerSeeds]:
        """The last layer's input, and its dropout seeds."""
        embedding_seed, seeds = draw_seeds(key, self.config.layers)
        x = self.words(packed.ids)
        if prompts is not None:
            x = x.at[packed.prompt_rows].set(prompts, mode="drop", unique_indices=True)
        x += self.positions(packed.positions + self.config.first_position)
        x += self.token_types.embedding[:1]
        x = dropout(self.embedding_norm(x), self.config.hidden_dropout, embedding_seed)
        for index in range(self.config.layers - 1):
            x = _apply(self.layers[index], x, packed, seeds[index], bias)
        return x, seeds[-1]
