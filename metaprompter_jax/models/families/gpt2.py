"""GPT-2, over the same packed tokens and attention as the encoder. It is never trained."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.layer import Layer, States, embedding, layer_norm, precision
from metaprompter_jax.models.ops import LayerSeeds
from metaprompter_jax.models.weights import Family
from metaprompter_jax.text.packing import PackedTexts


class Block(Layer):
    """The encoder layer's weights, but each norm comes before its part, and attention is causal."""

    def causal(self, x: States, packed: PackedTexts) -> States:
        bias = jnp.where(jnp.tri(packed.grid.shape[1], dtype=bool), 0.0, -jnp.inf)[None, None]
        x += self.output(self.attend(self.attention_norm(x), packed, LayerSeeds(), bias))
        return x + self.down(jax.nn.gelu(self.up(self.output_norm(x)), approximate=True))


# Jitted so that one trace serves every layer.
_apply = jax.jit(Block.causal)


class Gpt2(nnx.Module):
    """It has no mask token. A text's last token, which predicts the next word, stands in for it."""

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = embedding(config.vocabulary, config.hidden, rngs)
        self.positions = embedding(config.positions, config.hidden, rngs)
        self.layers = nnx.List([Block(config, rngs) for _ in range(config.layers)])
        self.final_norm = layer_norm(config, rngs)

    def mask_layers(self, packed: PackedTexts, depth: int) -> Float[Array, "texts depth hidden"]:
        """The top `depth` layers at each text's last token, each through the final norm."""
        x = self.words(packed.ids) + self.positions(packed.positions)
        states = []
        for layer in self.layers:
            x = _apply(layer, x, packed)
            states.append(x[packed.mask_rows])
        return self.final_norm(jnp.stack(states[-depth:], axis=1))

    def word_logits(self, states: Float[Array, "texts hidden"]) -> Float[Array, "texts words"]:
        vectors = self.words.embedding[...]
        return jnp.matmul(states, vectors.T, precision=precision(vectors))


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
