"""The embeddings and layers that encoders share, and the masked language model on top of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.layer import Bias, Dense, Layer, States, embedding, layer_norm
from metaprompter_jax.models.ops import LayerSeeds, draw_seeds, dropout, gelu, matmul_precision
from metaprompter_jax.text.packing import PackedTexts

Prompts = Float[Array, "texts length hidden"]

# Jitted so that one trace serves every layer.
_apply = jax.jit(lambda layer, *inputs: layer(*inputs))
_apply_beside = jax.jit(lambda layer, *inputs: layer.beside(*inputs), static_argnums=5)


class Transformer(nnx.Module):
    """A pytree: pass it to a jitted function as an argument, so its weights are never constants.

    Dropout is on wherever a random key is given.
    """

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = embedding(config.vocabulary, config.hidden, rngs)
        self.positions = embedding(config.positions, config.hidden, rngs)
        if config.token_types:
            self.token_types = embedding(config.token_types, config.hidden, rngs)
        self.embedding_norm = layer_norm(config, rngs)
        # Not stacked and scanned: on a CPU, a scan copies every layer's weights and activations.
        self.layers = nnx.List([Layer(config, rngs) for _ in range(config.layers)])

    def __call__(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> States:
        """Returns the last layer's state for every token."""
        return self.all_states(packed, prompts, key, bias)[-1]

    def all_states(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> list[States]:
        """Returns every token's embedding, and then its state after each layer."""
        inputs, seeds = self._inputs(packed, prompts, key, bias)
        return [*inputs, self._output(_apply(self.layers[-1], inputs[-1], packed, seeds, bias))]

    def middle(self, states: list[States], packed: PackedTexts) -> Float[Array, "texts hidden"]:
        """Averages the middle third of the layers over each text. Form and tone show there."""
        third = self.config.layers / 3
        means = jnp.stack(states[int(third) : int(2 * third) + 1]).mean(axis=0)
        grid = jnp.take(means, packed.grid, axis=0, mode="fill", fill_value=0)
        return grid.sum(axis=1) / jnp.maximum(packed.filled.sum(axis=1, keepdims=True), 1)

    def _inputs(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> tuple[list[States], LayerSeeds]:
        """Returns each layer's input, and the last layer's dropout seeds."""
        embedding_seed, seeds = draw_seeds(key, self.config.layers)
        x = self.words(packed.ids)
        if prompts is not None:
            x = x.at[packed.prompt_rows].set(prompts, mode="drop", unique_indices=True)
        x = self._add_positions(x, packed)
        inputs = [dropout(self.embedding_norm(x), self.config.hidden_dropout, embedding_seed)]
        for index in range(self.config.layers - 1):
            inputs.append(_apply(self.layers[index], inputs[-1], packed, seeds[index], bias))
        return inputs, seeds[-1]

    def _add_positions(self, x: States, packed: PackedTexts) -> States:
        x += self.positions(packed.positions + self.config.first_position)
        if self.config.token_types:
            x += self.token_types.embedding[:1]
        return x

    def _output(self, x: Float[Array, "*rows hidden"]) -> Float[Array, "*rows hidden"]:
        """Makes a feature of a layer's output. A post-norm layer's needs no further norm."""
        return x


class KeptText(NamedTuple):
    """What the top layers need of one text in order to run its mask again."""

    mask: Float[Any, " hidden"]
    """The mask's state on entering them."""
    tokens: Float[Any, "width depth 2 hidden"]
    """Their keys and values for each token."""
    visible: Bool[Any, " width"]
    """False on padding, and on the mask, whose keys and values change with the prompt."""


class Encoder(Transformer):
    """A masked language model: a transformer, and the head that predicts words."""

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.head_dense = Dense(config.hidden, config.hidden, use_bias=config.biased, rngs=rngs)
        self.head_norm = layer_norm(config, rngs)
        self.head_bias = nnx.Param(jnp.zeros(config.vocabulary))

    def mask_states(
        self,
        packed: PackedTexts,
        prompts: Prompts | None = None,
        key: PRNGKeyArray | None = None,
        bias: Bias | None = None,
    ) -> Float[Array, "texts hidden"]:
        """Returns the feature h: the last layer at each text's mask, before the head."""
        inputs, seeds = self._inputs(packed, prompts, key, bias)
        return self._output(self.layers[-1].at_mask(inputs[-1], packed, seeds, bias))

    def mask_layers(self, packed: PackedTexts, depth: int) -> Float[Array, "texts depth hidden"]:
        """Returns the top `depth` layers at each text's mask. The last is h."""
        return self.mask_and_middle(packed, depth)[0]

    def mask_and_middle(
        self, packed: PackedTexts, depth: int
    ) -> tuple[Float[Array, "texts depth hidden"], Float[Array, "texts hidden"]]:
        """Returns `mask_layers` and `middle`, from one pass."""
        inputs, seeds = self._inputs(packed)
        below = [x[packed.mask_rows] for x in inputs[len(inputs) + 1 - depth :]]
        last = self.layers[-1].at_mask(inputs[-1], packed, seeds)
        return self._output(jnp.stack([*below, last], axis=1)), self.middle(inputs, packed)

    def keep(
        self, packed: PackedTexts, depth: int
    ) -> tuple[Float[Array, "texts hidden"], KeptText]:
        """Returns h with no prompt, and what `resume` needs to rerun the top `depth` layers."""
        inputs, seeds = self._inputs(packed)
        kept = [self.layers[i].keys_and_values(inputs[i], packed) for i in range(-depth, 0)]
        width = packed.grid.shape[1]
        features = self._output(self.layers[-1].at_mask(inputs[-1], packed, seeds))
        return features, KeptText(
            mask=inputs[-depth][packed.mask_rows],
            tokens=jnp.take(jnp.stack(kept, axis=1), packed.grid, axis=0, mode="clip"),
            visible=packed.filled & (jnp.arange(width)[None] != packed.mask_columns[:, None]),
        )

    def resume(
        self, text: KeptText, prompt: Float[Array, "length hidden"], key: PRNGKeyArray | None = None
    ) -> Float[Array, " hidden"]:
        """Returns h for one text, running only its mask and a prompt through the top layers."""
        depth = text.tokens.shape[1]
        first = self.config.layers - depth
        x = jnp.concatenate([text.mask[None], self.norm_below(depth)(prompt)])
        for index, seeds in enumerate(draw_seeds(key, depth)[1]):
            outputs = 1 if index == depth - 1 else len(x)
            layer, kept = self.layers[first + index], text.tokens[:, index]
            x = _apply_beside(layer, x, kept, text.visible, seeds, outputs)
        return self._output(x[0])

    def norm_below(self, depth: int) -> nnx.LayerNorm:
        """Returns the norm that every input of the top `depth` layers has been through."""
        first = self.config.layers - depth
        return self.layers[first - 1].output_norm if first else self.embedding_norm

    def states_below(self, packed: PackedTexts, depth: int) -> States:
        """Returns every token's state on entering the top `depth` layers."""
        return self._inputs(packed)[0][-depth]

    def word_vectors(self, ids: Int[Array, " *words"]) -> Float[Array, "*words hidden"]:
        return self.words.embedding[...][ids]

    def head_states(self, states: Float[Array, "texts hidden"]) -> Float[Array, "texts hidden"]:
        """Applies the head's transform, whose result it compares with the word vectors."""
        return self.head_norm(gelu(self.head_dense(states)))

    def word_logits(
        self, states: Float[Array, "texts hidden"], ids: Int[Array, " *words"] | None = None
    ) -> Float[Array, "texts *words"]:
        """Returns the head's logits for `ids` alone, or for the whole vocabulary."""
        vectors, bias = self.words.embedding[...], self.head_bias[...]
        if ids is not None:
            vectors, bias = vectors[ids], bias[ids]
        states, precision = self.head_states(states), matmul_precision(vectors)
        return jnp.tensordot(states, vectors, (-1, -1), precision=precision) + bias[None]
