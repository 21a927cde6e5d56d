"""Sentence embeddings for any number of texts."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from metaprompter_jax.features.forward import collect
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.models.ops import tuned_jit
from metaprompter_jax.models.sentence_model import SentenceModel
from metaprompter_jax.text.tokenizer import Tokens

_embed = tuned_jit(lambda network, packed: unit(network.embed(packed)))


def sentence_tokens(model: SentenceModel, text: str, max_length: int) -> Tokens:
    return model.tokenizer.plain(text.lower() if model.lower_case else text, max_length)


def sentence_features(
    model: SentenceModel, texts: Sequence[Tokens]
) -> Float[np.ndarray, "texts size"]:
    """Of unit length."""
    size = model.network.config.hidden * len(model.network.pooling)
    return collect(lambda _, packed: _embed(model.network, packed), texts, size)
