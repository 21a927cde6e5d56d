"""The words that the model finds likeliest at the mask."""

import itertools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from metaprompter_jax.methods.blocks import in_blocks
from metaprompter_jax.models.backbone import Backbone, Network

# Enough to leave a few words once marks and pieces of words are passed over.
_CANDIDATES = 200


@jax.jit
def _likeliest(network: Network, features: jax.Array) -> jax.Array:
    logits = network.word_logits(features)
    return jax.lax.top_k(logits, min(_CANDIDATES, logits.shape[1]))[1]


def top_words(
    backbone: Backbone,
    features: Float[np.ndarray, "texts hidden"],
    besides: Sequence[str],
    count: int = 5,
) -> list[list[str]]:
    """For each h, the likeliest whole words other than its word in `besides`."""
    found = []
    ranked = in_blocks(lambda block: _likeliest(backbone.network, block), features)
    for ids, known in zip(ranked.tolist(), besides, strict=True):
        words = map(backbone.tokenizer.whole_word, ids)
        others = (word for word in words if word and word.casefold() != known.casefold())
        found.append(list(itertools.islice(others, count)))
    return found
