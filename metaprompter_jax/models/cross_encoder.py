"""A transformer that reads a premise and a hypothesis together, and judges the hypothesis."""

from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Transformer
from metaprompter_jax.models.layer import Dense
from metaprompter_jax.text.packing import PackedTexts

VERDICTS = ("entailment", "neutral", "contradiction")


class CrossEncoder(Transformer):
    """RoBERTa with a head on its first token, which gives a logit for each verdict."""

    separators: ClassVar[int] = 2
    """The end tokens between a premise and its hypothesis."""

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self._add_head(rngs)

    def judge(self, packed: PackedTexts) -> Float[Array, "texts size"]:
        """Returns the logits, in the checkpoint's order, and then the state that they read."""
        pooled = self._pooled(packed)
        return jnp.concatenate([self.verdicts(pooled), pooled], axis=1)

    def _add_head(self, rngs: nnx.Rngs) -> None:
        self.pooler = Dense(self.config.hidden, self.config.hidden, use_bias=True, rngs=rngs)
        self.verdicts = Dense(self.config.hidden, len(VERDICTS), use_bias=True, rngs=rngs)

    def _pooled(self, packed: PackedTexts) -> Float[Array, "texts hidden"]:
        inputs, seeds = self._inputs(packed)
        # In a text with no mask, the first token has its place.
        return jnp.tanh(self.pooler(self.layers[-1].at_mask(inputs[-1], packed, seeds)))
