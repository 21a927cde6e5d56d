"""The embeddings and layers that masked language models and sentence encoders share."""

import jax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.dropout import LayerSeeds, draw_seeds, dropout
from metaprompter_jax.models.layer import Bias, Layer, layer_norm
from metaprompter_jax.text.packing import PackedTexts

Prompts = Float[Array, "texts length hidden"]

# Jitted so that one trace serves every layer.
_apply = jax.jit(Layer.__call__)


class Transformer(nnx.Module):
    """A pytree: pass it to a jitted function as an argument, so its weights are never constants.

    Dropout is on wherever a random key is given.
    """

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = nnx.Embed(config.vocabulary, config.hidden, rngs=rngs)
        self.positions = nnx.Embed(config.positions, config.hidden, rngs=rngs)
        if config.token_types:
            self.token_types = nnx.Embed(config.token_types, config.hidden, rngs=rngs)
        self.embedding_norm = layer_norm(config, rngs)
        # Not stacked and scanned: on a CPU, a scan copies every layer's weights and activations.
        self.layers = nnx.List([Layer(config, rngs) for _ in range(config.layers)])

    def __call__(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> Float[Array, "tokens hidden"]:
        """The last layer's state for every token."""
        inputs, seeds = self._inputs(packed, prompts, key, bias)
        return _apply(self.layers[-1], inputs[-1], packed, seeds, bias)

    def _inputs(
        self,
        packed: PackedTexts,
        prompts: Prompts | None,
        key: PRNGKeyArray | None,
        bias: Bias | None,
    ) -> tuple[list[Float[Array, "tokens hidden"]], LayerSeeds]:
        """Each layer's input, and the last layer's dropout seeds."""
        embedding_seed, seeds = draw_seeds(key, self.config.layers)
        x = self.words(packed.ids)
        if prompts is not None:
            x = x.at[packed.prompt_rows].set(prompts, mode="drop", unique_indices=True)
        x += self.positions(packed.positions + self.config.first_position)
        if self.config.token_types:
            x += self.token_types.embedding[:1]
        inputs = [dropout(self.embedding_norm(x), self.config.hidden_dropout, embedding_seed)]
        for index in range(self.config.layers - 1):
            inputs.append(_apply(self.layers[index], inputs[-1], packed, seeds[index], bias))
        return inputs, seeds[-1]
